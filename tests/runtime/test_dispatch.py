"""The dispatch loop, through a backend that the package has never heard of."""

import numpy as np
import pytest

import nbdispatch as nd
import nbdispatch.numpy as xp
from nbdispatch import reasons
from nbdispatch.backends import catalogue
from nbdispatch.backends.device import Device
from nbdispatch.backends.interpret import evaluate
from nbdispatch.backends.simulated import SimulatedArray, SimulatedBuffer
from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import Value
from nbdispatch.reasons import Refusal
from tests.devices import forget_devices, stood_in
from tests.notebooks import calls, ops_on, rows
from tests.oracle import AUTO, VARIANTS, assert_same


def plain(value):
    return value._plain if isinstance(value, SimulatedArray) else value


def in_buffer(array):
    return SimulatedBuffer(array.ravel("K").view(np.uint8), array.ctypes.data)


def held(result):
    return SimulatedArray(in_buffer(result), Value.of(result)) if isinstance(result, np.ndarray) else result


class Toy(Device):
    """It fuses, and has its own memory. It lacks `sin`, and finds only at a launch that it lacks `cos`."""

    name = "toy"
    is_exact = is_simulated = True

    def __init__(self, threads):
        self.launched = []

    def prepare_kernel(self, kernel):
        ops = [instruction.op.name for instruction in kernel.instructions]
        if "sin" in ops:
            raise Refusal(reasons.OP_NOT_TAKEN("toy", "sin"))

        def launch(*operands):
            if "cos" in ops:
                raise Refusal(reasons.OP_NOT_TAKEN("toy", "cos"))
            self.launched.append(ops)
            given, count = list(map(plain, operands)), len(kernel.inputs)
            return held(evaluate(kernel, given[:count], *given[count:]))

        return launch

    def prepare_call(self, call):
        if (name := call.op.name) not in ("sort", "diff", "roll"):
            return super().prepare_call(call)

        def launch(*args, **kwargs):
            if name == "diff":
                raise Refusal(reasons.FORM_NOT_TAKEN("toy"))
            if name == "roll":
                raise ZeroDivisionError("a bug")
            return held(np.sort(*map(plain, args), **kwargs))

        return launch

    def parameters(self, op, names):
        is_taken = op.name == "sort" or (op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) and op.name != "sin")
        return names if is_taken else None

    def allocate(self, nbytes):
        return in_buffer(np.empty(nbytes, np.uint8))

    view = staticmethod(SimulatedArray)

    def upload(self, buffer, host):
        buffer.bytes_for(host)[...] = host

    def download(self, buffer, host):
        host[...] = buffer.bytes_for(host)

    def start_timer(self):
        return lambda: lambda: 0.0

    def memory(self):
        return 1 << 30, 1 << 30


@pytest.fixture
def toy(monkeypatch):
    """One row is all that the package is told."""
    monkeypatch.setitem(catalogue.BUILT_IN, "toy", catalogue.BackendInfo(f"{__name__}:Toy", "toy", "toy"))
    forget_devices()
    yield catalogue.backend("toy")
    nd.set_policy("auto")
    monkeypatch.undo()
    forget_devices()


def names():
    return {"x": np.linspace(0, 1, 1000), "y": np.linspace(2, 3, 1000)}


def ran():
    return {(row["op"], row["backend"]) for row in rows() if row["op"] not in ("to_device", "to_host")}


def test_it_fuses_and_its_data_stays_on_it(toy):
    assert_same("for _ in range(5):\n    x[1:] = x[1:] * y[1:] + 1\nz = np.sort(-x)", names, policy="toy")
    assert toy.launched == [["multiply", "add", "setitem"]] * 5 + [["negative"]]
    assert ops_on("toy") >= {"sort", "multiply"} and not ops_on("numpy")
    assert (calls(op="to_device"), calls(op="to_host")) == (2, 2)


def test_foreign_code_finds_its_data_at_home(toy):
    assert_same("import zlib\nz = x * 2\nprint(zlib.crc32(z))", names, policy="toy")
    assert rows(op="to_host", backend="toy", reason=reasons.UNSEEN_CODE("line 3"))


def test_it_is_a_policy_a_pin_and_in_the_registry(toy, arrays):
    assert "Verified" in arrays.run("%%dispatch toy --verify --strict\ny = x * 2 + 1").summary
    assert "toy: available" in arrays.run("%dispatch info").printed
    assert "toy" in nd.registry["sort"].backends and "toy" not in nd.registry["sin"].backends
    nd.pin("exp", "toy")
    try:
        assert_same("z = np.exp(x) + 1", names)
    finally:
        nd.pin("exp", None)
    assert ran() == {("exp", "toy"), ("add", "fused")}


@pytest.mark.parametrize(
    ("source", "op", "reason"),
    [
        pytest.param("np.sin(z)", "sin", "toy does not take sin", id="a kernel, early"),
        pytest.param("np.cos(z)", "cos", "toy does not take cos", id="a kernel, late"),
        pytest.param("np.var(z)", "var", "toy does not take var", id="a call, early"),
        pytest.param("np.diff(z)", "diff", "toy does not take the op in this form", id="a call, late"),
        pytest.param("np.roll(z, 1)", "roll", "toy failed with ZeroDivisionError", id="a call that fails"),
    ],
)
def test_a_refusal_reaches_the_next_backend(toy, arrays, source, op, reason):
    assert_same(f"z = x + y\nw = {source}", names, policy="toy")
    assert ran() == {("add", "toy"), (op, "fused")} and calls(op=op, reason=reason) == 1
    assert [rule.op for rule in nd.rules] == ["roll"] * (op == "roll")
    error = arrays.attempt(f"%%dispatch toy --strict\nz = x\n{source}").error
    assert isinstance(error, nd.FallbackError) and f"{op} cannot run on toy" in str(error)


def test_a_site_that_a_device_refuses_is_split_to_keep_the_rest_there(toy):
    assert_same("z = np.sin(x) * (x + y)", names, policy="toy")
    assert ran() == {("sin", "fused"), ("add", "toy"), ("multiply", "toy")}


def test_a_refusal_goes_down_the_whole_policy(toy):
    class Three(nd.Policy):
        rules = (nd.Rule("first", "fused"), nd.Rule("second", "toy"), nd.Rule("third", "cupy"))

    half = "h = x.astype(np.float16)\n"  # which neither the fused engine nor the GPU sums
    with stood_in():
        nd.set_policy(policy := Three())
        assert_same(half + "a = h.sum()\nb = np.sort(h)\nc = np.argsort(x)", names, policy=policy.name)
    assert ran() == {("astype", "fused"), ("sum", "toy"), ("sort", "toy"), ("argsort", "cupy")}


def test_what_no_backend_takes_runs_on_numpy_with_the_last_refusal(toy):
    assert_same("z = x + y\nw = np.cumprod(z)", names, policy="toy")
    assert calls(op="cumprod", backend="numpy", reason="toy does not take cumprod") == 1


def test_a_device_is_not_given_a_store_whose_target_is_a_keyword():
    assert_same("z = x + y\nnp.copyto(dst=x, src=z)", names, policy="gpu", simulate=True)
    assert ran() == {("add", "simulated"), ("copyto", "numpy")}


def test_the_first_refusal_is_the_reason():
    assert_same("z = np.var(x, dtype='f4')", names, policy="gpu", simulate=True)
    assert calls(op="var", backend="numpy", reason="the GPU does not take the dtype argument of var") == 1


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_looking_at_a_call_runs_none_of_the_users_code(settings):
    def objects():
        seen, box = [], []

        class Length:
            def __index__(self):
                seen.append("index")
                return int(box[0][0])

        class Shift(tuple):
            def __iter__(self):
                seen.append("iter")
                return super().__iter__()

        return {**names(), "seen": seen, "box": box, "length": Length(), "shift": Shift([1])}

    source = "box.append(y + 1)\nz = np.zeros(length)\nw = np.roll(x, shift)\ndel shift"
    assert "index" in str(assert_same(source, objects, **settings)["seen"])


def test_verify_does_not_repeat_what_numpy_did_on_a_large_result(notebook, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("nbdispatch.backends.dask.memory._chosen", 1000)
    cell = "big = np.arange(480.0) + 1\nr = np.random.default_rng(0)\nr.choice(big, 3)\nr.random()"
    ran = notebook.run(f"%%dispatch dask --verify --min-size 0\n{cell}")
    assert ran.result == notebook.run(cell).result and "Mismatch" not in ran.summary


def test_a_calls_backend_outranks_a_policy_with_a_similar_name():
    class Careful(nd.Policy):
        name, rules = "fused:careful", (nd.Rule("always", "numpy"),)

    with nd.policy(Careful()):
        xp.exp(np.ones(9), backend="fused")
    assert ran() == {("exp", "fused")}


def test_a_cupy_implementation_may_write_to_its_argument():
    def increment(x):
        x += 1
        return x * 2

    op, x = nd.op(increment), np.arange(9.0)

    @op.implement("cupy")
    def _(x):
        x.set(x.get() + 1)
        return x * 2

    with stood_in():
        assert np.array_equal(op(x, backend="cupy"), x * 2) and x[0] == 1
    assert calls(op="increment", backend="cupy") == 1


@pytest.mark.parametrize(("size", "backend"), [(100_000, "numpy"), (500_000, "fused")])
def test_auto_decomposes_light_ops_only_where_that_pays(size, backend):
    assert_same(f"x = np.ones({size})\ny = np.diff(x)\nz = x[x > 0]", **AUTO)
    assert ran() >= {("diff", backend), ("getitem", "fused")}
