"""Random loop programs agree with plain Python. `tests.long.loops` runs many more."""

import pytest

from nbdispatch import reasons
from tests.compiler.programs import program
from tests.compiler.support import agrees, loop_verdicts, notes
from tests.oracle import SIMULATED

BATCH = 20


def programs_compiled(first, **settings):
    return sum(bool(agrees(program(seed), **settings)) for seed in range(first, first + BATCH))


@pytest.mark.parametrize("first", range(0, 140, BATCH))
def test_programs_agree(first):
    assert programs_compiled(first) >= 0.7 * BATCH


def test_programs_agree_beside_a_device():
    """At a minimum size of 0 it takes every op on arrays, so fewer loops are compiled."""
    assert programs_compiled(140, **SIMULATED) >= BATCH / 2


@pytest.mark.parametrize("first", [160, 180])
def test_verifying_changes_nothing_and_finds_no_mismatch(first):
    verified = 0
    for seed in range(first, first + BATCH):
        with notes() as found, loop_verdicts() as verdicts:
            agrees(program(seed), verify=True)
        assert not [str(note) for note in found if note.row is reasons.MISMATCH], program(seed)
        verified += reasons.VERIFIED in verdicts
    assert verified >= BATCH / 2


def test_two_operands_of_changing_types_are_weighed_together():
    assert agrees(program(1_072_878))


def test_an_exponent_with_no_example_does_not_stop_the_compiler():
    assert agrees(program(1_082_796))


def test_compiled_code_leaves_no_range_error_for_cpython_to_find():
    """`abs` of a complex NaN raises OverflowError if `errno` is ERANGE, whoever set it."""
    assert agrees(program(1_022_513))
