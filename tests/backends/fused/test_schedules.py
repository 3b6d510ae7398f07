"""The engine's C reads a schedule by name, and alone knows its own limits."""

from types import SimpleNamespace

import numpy as np
import pytest

from nbdispatch.backends.fused import FusedBackend
from nbdispatch.backends.fused.chains import Chain, Move
from nbdispatch.backends.fused.native import engine, launch_of
from nbdispatch.backends.fused.schedule import Schedule
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Refusal

X = np.linspace(1, 2, 100)


def apply(builder, ufunc, *args):
    return builder.apply(registry[ufunc.__name__], Loop(ufunc, (X.dtype,) * ufunc.nin, X.dtype), args)


def negation(array):
    builder = KernelBuilder([Value.of(array)])
    apply(builder, np.negative, 0)
    return builder.finish()


def test_members_are_read_by_name():
    members = vars(Schedule(negation(X), 1))
    assert np.array_equal(launch_of(SimpleNamespace(**members))(X), -X)
    for name in members:
        with pytest.raises(AttributeError, match=name):
            launch_of(SimpleNamespace(**{key: value for key, value in members.items() if key != name}))


def test_an_action_that_c_does_not_know_is_an_error():
    with pytest.raises(ValueError, match="no action called CUBE"):
        launch_of(Schedule(negation(X), 1), chain=Chain((Move("CUBE", 0),)))


def test_too_many_axes_are_refused():
    most = X[:1].reshape([1] * engine().MAX_DIMS)
    assert FusedBackend().prepare(negation(most))(most) == -1
    with pytest.raises(Refusal, match="over 16 axes"):
        FusedBackend().prepare(negation(most[None]))


def test_a_chain_with_too_many_spills_runs_as_steps():
    builder, inputs = KernelBuilder([Value.of(X)] * 60), [X * k for k in range(60)]
    total, *terms = [apply(builder, np.square, number) for number in range(60)]
    for term in terms:
        total = apply(builder, np.add, total, term)
    schedule = Schedule(builder.finish(), 1)
    assert schedule.chain.spills > 50
    assert np.array_equal(launch_of(schedule)(*inputs), sum(map(np.square, inputs)))
