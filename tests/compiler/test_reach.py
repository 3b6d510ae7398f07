"""Each kind of loop agrees with plain Python, and does not leave for the interpreter in every turn."""

import random

import numpy as np
import pytest

from tests.compiler.support import TURNS, agrees, assert_stays_compiled
from tests.oracle import SIMULATED


def data():
    rng = np.random.default_rng(1)
    x = rng.normal(size=TURNS)
    return {
        "random": random,
        "x": x,
        "xs": x.tolist(),
        "ks": rng.integers(-50, 50, TURNS),
        "grid": rng.normal(size=(12, 10)),
        "out": [],
    }


ELEMENTS = {
    "stencil": """
bend, dx = np.zeros(TURNS + 2), 0.1
u = np.concatenate([[0.0], x, [0.0]])
for i in range(1, TURNS + 1):
    bend[i] = (u[i + 1] - 2 * u[i] + u[i - 1]) / dx**2""",
    "a range downwards": """
for i in range(3 * TURNS, 0, -3):
    out.append((i // 7, i % -5, i >> 2, ~i & 12))""",
    "an array": "total = 0\nfor item in x:\n    total += item\n    out.append(max(0.0, item))",
    "a list": "total = 0\nfor item in xs:\n    total += item * item",
    "enumerate and zip": """
for i, (item, k) in enumerate(zip(xs, ks), 1):
    out.append(i * item + k)""",
    "reversed": "for item in reversed(xs):\n    out.append(item / 3)",
    "while, continue, break and else": """
n = found = skipped = 0
while n < TURNS:
    n += 1
    if n % 5 == 0:
        skipped += 1
        continue
    for divisor in range(2, n):
        if n % divisor == 0:
            break
    else:
        found += 1
else:
    ended = True""",
    "types of number": """
single, small, flags = x.astype(np.float32), ks.astype(np.int16), x > 0
for i in range(TURNS):
    out.append((single[i] * 0.1, single[i] + x[i], small[i] * 3, small[i] / 7, ks[i] // 3, ks[i] % 4))
    out.append((flags[i] & (i > 3), flags[i] + 1, True + (xs[i] < 0), xs[i] ** 2, x[i] ** 3, i**2))""",
    "complex numbers": """
z, zs = 0j, x + 0.5j
for i in range(TURNS):
    z = z * z * 0.1 + complex(xs[i], 0.25) / 4
    zs[i] = zs[i] * z - 1j
    out.append((z.real, z.imag, abs(z), z.conjugate()))""",
    "layouts": """
back, turned, columns, cube = x[::-1], grid.T, np.asfortranarray(grid), grid.reshape(3, 4, 10)[:, ::-2]
for i in range(TURNS):
    turned[i % 10, i % 12] += back[i] + columns[i % 12][-1] * cube[i % 3, i % 2, -(i % 10)]""",
    "aliases": """
shifted, bits = x[1:], x.view(np.int64)
for i in range(TURNS):
    shifted[i - 1] = x[i] * 0.5 + 1
    out.append((x[i], bits[i] & 255))""",
    "data that is not finite": """
x[::7], x[3::11] = np.nan, np.inf
for i in range(TURNS):
    out.append((x[i] + 1, x[i] * 2.0, x[i] > 0, min(x[i], 1.0), math.isnan(x[i])))""",
    "tuples and nested lists": """
table, pair = [[0] * 6 for _ in range(5)], (1, 0.5)
for i in range(TURNS):
    row = table[i % 5]
    row[i % 6] = max(table[i % 5 - 1][i % 6], row[i % 6 - 1]) + 1
    count, weight = pair
    pair = count + 1, weight * 0.99
    xs[i], xs[-1] = xs[-1], xs[i]""",
    "characters": """
text, matches = ("gattaca\u20ac" * TURNS)[:TURNS], 0
for i, letter in enumerate(text):
    if letter == "a" or letter != text[i - 2]:
        matches += ord(letter)""",
    "math": """
for item in xs:
    out.append((math.sin(item), math.exp(item), math.log(abs(item)), math.sqrt(item * item), math.tanh(item)))
    out.append((math.floor(item), math.atan2(item, 2), math.hypot(item, 1), math.erf(item), math.pi))""",
    "builtins": """
for i, item in enumerate(xs):
    out.append((abs(item), int(item * 9), round(item * 9), round(item, 2), float(i), bool(i % 2), len(xs)))
    out.append((divmod(i, 7), pow(item, 2), min(i, item, 1), max(item, x[0]), item % 0.3, item // 0.3))""",
    "ufuncs of scalars": """
for item in x:
    out.append((np.exp(item), np.tanh(item), np.log(np.abs(item)), np.sqrt(np.abs(item)), np.sign(item)))
    out.append((np.maximum(item, 0), np.arctan2(item, 2.0), np.floor(item), np.clip(item, -1, 1)))""",
    "dict entries": """
rates, counts = {"birth": 0.3, "death": 0.1}, {}
for i in range(TURNS):
    rates["death"] += rates["birth"] * xs[i]
    counts[i % 9] = counts.get(i % 9, 0) + 1""",
}

CALLS = {
    "defaults and keywords": """
def blend(one, two=2, *, weight=0.25):
    if one > 1:
        return one
    return weight * one + (1 - weight) * two
def both(value):
    return blend(value), blend(two=value, one=0.5, weight=0.1)
for item in xs:
    low, high = both(item)
    out.append(low - high)""",
    "a loop in a function": """
def smooth(values, rate):
    level = 0
    for i in range(len(values)):
        level += rate * (values[i] - level)
        values[i] = level
    return level, i
result = smooth(x, 0.1)""",
    "a return from a callee's loop": """
def first_above(level):
    for n in range(20):
        if xs[n] > level:
            return n
    return -1
for item in xs:
    out.append(first_above(item))""",
    "methods and attributes": """
class Body:
    drag = 0.99
    def __init__(self):
        self.place, self.speed, self.track = 1.0, 0.0, np.zeros(TURNS)
    def force(self):
        return -self.place
    def step(self, i, dt=0.01):
        self.speed = self.drag * self.speed + dt * self.force()
        self.place += dt * self.speed
        self.track[i] = self.place
    def run(self):
        for i in range(TURNS):
            self.step(i)
body = Body()
body.run()
state = vars(body)""",
    "closures, lambdas and globals": """
def counter(n):
    def count():
        nonlocal n
        n += 1
        return n
    return count
def tick():
    global ticks
    ticks += 2
next_id, ticks, scale = counter(5), 0, (lambda by: lambda value: value * by)(1.5)
for item in xs:
    tick()
    out.append(scale(item) + next_id() + ticks)
last = next_id()""",
    "recursion": """
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def halve(value, n):
    if n == 0:
        return value
    return halve(value / 2, n - 1) + 1
for i in range(TURNS):
    out.append((fib(i % 9), halve(xs[i], i % 5)))""",
    "a comprehension": "out = [item * item + 1 for item in xs if item > -1]",
    "a generator argument": "total = sum(x[i] * i for i in range(TURNS))",
    "comprehensions in a loop": """
for i in range(TURNS):
    near = [xs[i - n] * 2 for n in range(4)]
    out.append((sum(item * item for item in near), max(abs(item) for item in near)))
    out.append(any(item > 2 for item in near))""",
}

DRAWS = {
    "Generator": """
rng = np.random.default_rng(3)
for i in range(TURNS):
    out.append((rng.random(), rng.normal(1, 2), rng.standard_normal(), rng.uniform(-1, 3), rng.integers(10)))
    out.append((rng.exponential(2.0), rng.integers(-5, 2**40), rng.poisson(3.0), rng.normal(size=3)))
state = rng.bit_generator.state""",
    "np.random": """
np.random.seed(3)
for i in range(TURNS):
    out.append((np.random.rand(), np.random.randn(), np.random.normal(1, 2), np.random.uniform(-1, 3)))
    out.append((np.random.randint(10), np.random.exponential(2.0), np.random.randn(3), np.random.random()))
state = np.random.get_state()""",
    "random": """
random.seed(3)
for i in range(TURNS):
    out.append((random.random(), random.uniform(-1, 3), random.randint(1, 6), random.randrange(100)))
    out.append((random.choice(xs), random.gauss(0, 1), random.expovariate(2.0)))
state = random.getstate()""",
}

VECTORS = {
    "a time stepper": """
def field(t, at):
    one, two, three = at
    return np.array([10 * (two - one), one * (28 - three) - two, one * two - 8 / 3 * three])
y, h, track = np.array([1.0, 1.0, 1.0]), 0.01, np.zeros((TURNS, 3))
for i in range(TURNS):
    k1 = field(i * h, y)
    k2 = field(i * h + h / 2, y + h / 2 * k1)
    y = y + h * k2
    track[i] = y""",
    "a filter": """
move, look = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([[1.0, 0.0]])
state, cover = np.zeros(2), np.eye(2)
for seen in x:
    state, cover = move @ state, move @ cover @ move.T + 0.01 * np.eye(2)
    gain = cover @ look.T @ np.linalg.inv(look @ cover @ look.T + 0.5)
    state = state + gain @ (seen - look @ state)
    cover = cover - gain @ look @ cover
    out.append(state.copy())""",
    "rays": """
rays, centre = np.stack([x, x[::-1], np.ones(TURNS)], 1), np.array([0.0, 0.5, 3.0])
for ray in rays:
    unit = ray / np.linalg.norm(ray)
    along, side = np.dot(unit, centre), 2 * np.cross(unit, centre)
    if along > 1:
        ray -= 2 * along * unit
    out.append((side, side.sum(), side.min(), np.max(side), np.zeros(3)))""",
}

GRIDS = {
    "relaxation": """
for _ in range(TURNS):
    old = grid.copy()
    grid[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
    grid[0, :], grid[:, -1] = grid[1, :], 0
    out.append((np.abs(grid - old).max(), np.sum(grid**2), grid.mean()))""",
    "overlapping slices": """
for i in range(TURNS):
    x[1:] = x[:-1] * 0.5 + np.sin(x[1:])
    x[:-2] += 0.1 * x[2:]
    grid[::-1] = grid + i
    grid[:10] -= grid[:10].T * 0.5""",
    "swapped buffers": """
now, then = x, np.zeros_like(x)
for i in range(TURNS):
    then[1:-1] = now[1:-1] + 0.2 * (now[2:] - 2 * now[1:-1] + now[:-2])
    now, then = then, now
    out.append(np.where(now > 0, now, 0.0).sum())""",
}
LOOPS = ELEMENTS | CALLS | DRAWS | VECTORS | GRIDS


@pytest.mark.parametrize("kind", LOOPS)
def test_a_loop_stays_compiled(kind):
    assert_stays_compiled(LOOPS[kind], data)


@pytest.mark.parametrize("kind", ["stencil", "a loop in a function", "random"])
def test_the_hosts_share_of_a_device_stays_compiled(kind):
    assert_stays_compiled(LOOPS[kind], data, **SIMULATED)


COMPARED = """
for z in points:
    out.append((abs(z) > bound, abs(z) >= bound, abs(z) < bound, abs(z) <= bound, abs(z) > 2))"""


def near_a_circle(radius):
    """Within a few last bits, where the square and the root of a magnitude may disagree."""
    angles = np.linspace(0, 7, TURNS)
    return radius * (1 + np.resize([-2, -1, 0, 0, 0, 1, 2], TURNS) * 2.0**-53) * np.exp(1j * angles)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asarray], ids=["complex", "complex128"])
@pytest.mark.parametrize("bound", [2, 0.3, np.float64(1e-160), 1e140])
def test_a_magnitude_very_near_its_bound(bound, convert):
    points = near_a_circle(bound)
    assert {abs(z) > bound for z in points.tolist()} == {True, False}
    assert_stays_compiled(COMPARED, lambda: {"points": convert(points), "bound": bound, "out": []})


@pytest.mark.parametrize("convert", [list, np.array], ids=["complex", "complex128"])
def test_a_magnitude_at_the_edges(convert):
    parts = [0.0, 5e-324, 1e-200, 1e-160, 2.0, -1e149, 1e160, 1e308, np.inf, np.nan]
    points = [complex(real, imag) for real in parts for imag in parts] + [1.7e308 + 1.7e308j]
    source = """
for bound in (2.0, 0.0, -2.0, 1e-200, 1e-99, 1e150, 1e200, np.inf, np.nan):
    for z in points:
        try:
            out.append((abs(z) > bound, abs(z) <= bound, abs(z) > 2))
        except OverflowError:
            out.append(None)"""
    assert agrees(source, lambda: {"points": convert(points), "out": []})


@pytest.mark.parametrize(
    "shadow",
    [
        "def abs(z):\n    return z.real + 2",
        "builtin = abs\ndef abs(z):\n    global size\n    size = builtin(z)\n    return size",
        "builtin = abs\ndef abs(z):\n    return builtin(z + 1)",
        "abs = np.abs",
    ],
    ids=["another function", "one that keeps the magnitude", "one that wraps it", "NumPy's"],
)
def test_a_shadowed_abs(shadow):
    points = near_a_circle(2).tolist()
    assert_stays_compiled(shadow + COMPARED, lambda: {"points": points, "bound": 2.0, "out": []})


STEPS = (1, 2, -1, -3)


def samples(*shape):
    """Of such different sizes that another order of summing gives other bits."""
    rng = np.random.default_rng(shape)
    return rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3, shape)


def assert_compiled_for_each(cases, loop):
    assert_stays_compiled(loop, lambda: {"cases": cases, "out": []}, turns=len(cases))


def grids(rows, columns):
    """In each order, with gaps and backwards."""
    whole, turned = samples(40, 40), samples(columns, rows).T
    views = [whole[::down, ::across][:rows, :columns] for down, across in [(1, 1), (2, 1), (1, 2), (-1, -1)]]
    return [samples(rows, columns), turned, views[0].T.copy().T[::-1], *views]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_reductions_at_each_length_and_stride(dtype):
    whole = samples(30_000).astype(dtype)
    lengths = [*range(1, 140), 255, 256, 257, 1000, 8191, 8192, 8193, 10_000]
    loop = """
for v in cases:
    out.append((v.sum(), np.sum(v), v.mean(), np.mean(v), v.min(), np.max(v), v.argmax(), np.argmin(v)))
    out.append((sum(v), (v > 0).sum(), (v > 0).any(), (v > -99).all(), np.cumsum(v)))"""
    assert_compiled_for_each([whole[::step][:n] for n in lengths for step in STEPS], loop)


def test_reductions_of_grids_in_each_layout():
    sizes = (1, 2, 3, 7, 8, 9, 17)
    loop = """
for m in cases:
    out.append((m.sum(), m.mean(), m.min(), m.max(), m.argmax(), np.linalg.norm(m)))
    out.append((m.sum(axis=0), m.max(axis=0), m.argmin(axis=0), m.sum(axis=1), m.mean(axis=0)))"""
    assert_compiled_for_each([m for rows in sizes for columns in sizes for m in grids(rows, columns)], loop)


def test_extremes_among_ties_zeros_and_nans():
    whole = np.random.default_rng(0).choice([0.0, -0.0, 1, -1, np.nan], 999, p=[0.45, 0.45, 0.04, 0.04, 0.02])
    loop = "for v in cases:\n    out.append((v.min(), v.max(), v.argmin(), v.argmax(), v.sum(), v.mean()))"
    assert_compiled_for_each([whole[i :: STEPS[i % 4]][: 1 + i % 37] for i in range(600)], loop)


def test_products_of_vectors_at_each_length_and_stride():
    one, two = samples(2, 300)
    cases = [(one[::a][:n], two[::b][:n]) for n in range(1, 70) for a in STEPS for b in STEPS[:3]]
    loop = "for u, v in cases:\n    out.append((np.dot(u, v), u.dot(u), u @ v, np.linalg.norm(u)))"
    assert_compiled_for_each([*cases, (one[:0], two[:0])], loop)


def test_cross_products_at_each_stride():
    one, two = samples(2, 300)
    cases = [(one[i::a][:3], two[i::b][:3]) for i in range(10, 30) for a in STEPS for b in STEPS]
    loop = "for u, v in cases:\n    out.append((np.cross(u, v) * 1, np.cross(u, [0, 0.5, 1]) * 1))"
    assert_compiled_for_each(cases, loop)


def test_a_cross_product_is_a_view_as_numpys_is():
    assert_stays_compiled("for i in range(TURNS):\n    side = np.cross(x[:3], x[3:6])", data)


def test_linear_algebra_at_each_size_and_layout():
    cases = [
        (m, samples(40)[::step][:n], sides)
        for n in range(1, 13)
        for m in grids(n, n)
        for step, sides in zip(STEPS, grids(n, 1 + n % 4), strict=False)
    ]
    loop = """
for m, v, sides in cases:
    out.append((m @ v, v @ m, m @ sides, m @ m.T, np.dot(m, v), m.dot(sides)))
    out.append((np.linalg.solve(m, v), np.linalg.solve(m, sides), np.linalg.inv(m), np.linalg.det(m)))"""
    assert_compiled_for_each(cases, loop)
