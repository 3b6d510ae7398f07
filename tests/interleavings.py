"""Random programs that mix array statements, views, and reads and writes that no hook can see."""

import random

OPENING = """
import functools, operator
a, b = np.arange(96.0) % 7, np.arange(96.0) % 5
store = bytearray(96 * 8)
c = np.frombuffer(store)
u, v, w = a[:8], b[8:16], a[90:82:-1]
raw, log = memoryview(a), []
peek = functools.partial(operator.getitem, memoryview(b))
class Probe:
    level = property(lambda self: raw[9], lambda self, value: raw.__setitem__(9, value))
probe = Probe()
def blend(x, y):
    x += y * 0.5
    return x[::-1] - y
"""
VIEWS = [
    "{A}[{k}:{k} + 8]", "{A}[{k}::11][:8]", "{A}[::-1][{k}:{k} + 8]", "{A}.reshape(12, 8)[{k}]",
    "{A}.reshape(8, 12).T[{k}]", "np.split({A}, 12)[{k}]", "np.asarray(memoryview({A}))[{k}:][:8]",
    "{A}[:8].copy()", "{A}.reshape(12, 8).sum(axis=0)", "{A}[np.arange(8) * 2]", "np.zeros(8)",
]  # fmt: skip
ARRAY_STATEMENTS = [
    "{A} += {B} * 0.5", "{A}[:] = ({B} + {A}) % 9", "{A}[1:] -= {A}[:-1]", "{A}[::-1] = {B}",
    "{A}[::2] = {k}", "{x} *= 0.5", "{x} += {y}", "{x}[:] = {y} * 2 - {x}", "{x}[{k}] = {A}[{k}]",
    "{A}[{k}] += 1", "{A}[{A} > 4] = {k}", "{A}[[1, {k} + 2]] = {y}[:2]", "np.add({x}, {y}, out={x})",
    "{x}.fill({k})", "{A}.reshape(12, 8)[...] += {y}", "{x} = blend({x}, {y})", "{A}[:] = np.sort({B})",
    "{x}.sort()", "{x} = {y} * {A}[{k}, ...]", "np.copyto({x}, {y})", "{A}[:8] = np.cumsum({y})",
    "{x} = np.roll({y}, {k}) + 1", "log.append(({A} * {B}).sum())", "log.append({x} + 1)",
    "log.append({x} @ {y})", "log.append({A}[{k}])",
]  # fmt: skip
FOREIGN_STATEMENTS = [
    "log.append(raw[{k}])", "log.append(peek({k} + 8))", "log.append(probe.level)", "probe.level = {k}.0",
    "raw[{k}] = {k}.5", "store[{k} * 8 + 6] = 0", "log.append(bytes(store[:64]))",
    "log.append({x}.tolist())", "log.append(f'{{{x}}}')", "log.append(sum({x}))",
    "log.append([item for item in {x}])", "{A}.flat[{k}] = 3", "operator.isub({x}, 1)", "p, q, *rest = {x}",
    "np.random.default_rng({k}).shuffle({x})",
]  # fmt: skip


def _statement(choose):
    template = choose.choice(
        choose.choices([ARRAY_STATEMENTS, FOREIGN_STATEMENTS, ["{x} = " + v for v in VIEWS]], [6, 2, 2])[0]
    )
    whole, parts = choose.choices("abc", [3, 3, 1], k=2), choose.choices("uvw", k=2)
    return template.format(A=whole[0], B=whole[1], x=parts[0], y=parts[1], k=choose.randrange(8))


def interleaving(seed, turns=2):
    choose, lines = random.Random(seed), []
    for _ in range(12):
        block = [_statement(choose) for _ in range(choose.choice([1, 1, 1, 3]))]
        lines += (
            block if len(block) == 1 else [f"for turn in range({turns}):", *(f"    {line}" for line in block)]
        )
    return OPENING + "\n".join(lines) + "\n"
