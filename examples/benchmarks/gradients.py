"""Time gradients against the autograd package, and small `xp` calls against NumPy.

python examples/benchmarks/gradients.py [--quick] [--solvers]

Each time is the best of several alternating turns, and a peak of memory is `tracemalloc`'s. The solvers are
written as plain NumPy for us, and ported for autograd, which cannot store in an array.
Exits with 1 if a ratio is over its limit.
"""

import argparse
import sys
import timeit
import tracemalloc
from functools import partial

import autograd
import autograd.numpy as anp
import numpy as np

import nbdispatch as nd
import nbdispatch.numpy as xp

GRADIENT_LIMIT, CALL_LIMIT = 1, 10
SIZES = ((100, 10), (2_000, 50), (20_000, 100))
CALLS = (
    "m.exp(x)",
    "m.add(x, x)",
    "x * 2.0",
    "m.sum(x)",
    "m.mean(x, axis=0)",
    "m.dot(x, x)",
    "m.reshape(x, -1)",
)


def logistic_loss(m, points, labels, weights):
    scores = points @ weights[0] + weights[1]
    return m.mean(m.logaddexp(0, scores) - labels * scores)


def network_loss(m, points, labels, weights):
    scores = m.tanh(points @ weights[0] + weights[1]) @ weights[2] + weights[3]
    return m.mean((scores - labels) ** 2)


def lotka_volterra(m, y, p):
    prey, predators = y
    alpha, beta, gamma, delta = p
    return m.array([alpha * prey - beta * prey * predators, delta * prey * predators - gamma * predators])


def rk4_step(m, y, p, dt):
    k1 = lotka_volterra(m, y, p)
    k2 = lotka_volterra(m, y + dt / 2 * k1, p)
    k3 = lotka_volterra(m, y + dt / 2 * k2, p)
    k4 = lotka_volterra(m, y + dt * k3, p)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def populations_loss(observed, p):
    history = np.zeros(observed.shape)
    history[0] = [10, 5]
    for i in range(len(observed) - 1):
        history[i + 1] = rk4_step(np, history[i], p, 0.1)
    return np.mean((np.log(history) - np.log(observed)) ** 2)


def populations_port(observed, p):
    rows = [anp.array([10.0, 5.0])]
    for _ in range(len(observed) - 1):
        rows.append(rk4_step(anp, rows[-1], p, 0.1))
    return anp.mean((anp.log(anp.array(rows)) - anp.log(observed)) ** 2)


def heat_step(m, u, rates):
    return u + rates * (m.roll(u, 1) - 2 * u + m.roll(u, -1))


def heat_loss(observed, rates):
    u = np.zeros(observed.shape)
    u[0] = observed[0]
    for i in range(len(observed) - 1):
        u[i + 1] = heat_step(np, u[i], rates)
    return np.mean((u - observed) ** 2)


def heat_port(observed, rates):
    rows = [observed[0]]
    for _ in range(len(observed) - 1):
        rows.append(heat_step(anp, rows[-1], rates))
    return anp.mean((anp.array(rows) - observed) ** 2)


def solver_cases(quick):
    random = np.random.default_rng(0)
    for name, loss, port, steps, point, columns in (
        ("Lotka-Volterra, RK4", populations_loss, populations_port, 150, np.array([1, 0.4, 0.5, 0.1]), 2),
        ("heat, 500 columns", heat_loss, heat_port, 400, np.full(500, 0.2), 500),
    ):
        steps = 5 if quick else steps
        observed = random.uniform(1, 10, (steps + 1, columns))
        ours, theirs = nd.grad(partial(loss, observed)), autograd.grad(partial(port, observed))
        np.testing.assert_allclose(ours(point), theirs(point), rtol=1e-9, atol=1e-12)
        yield f"{name}, {steps} steps", [partial(function, point) for function in (ours, theirs)]


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def best_times(statements, turns, seconds):
    timers = [timeit.Timer(statement, globals=names) for statement, names in statements]
    number = max(1, int(seconds / min(timers[0].repeat(3, 1))))
    return np.min([[timer.timeit(number) / number for timer in timers] for _ in range(turns)], axis=0)


def gradient_cases(sizes):
    random = np.random.default_rng(0)
    for rows, columns in sizes:
        points, labels = random.normal(size=(rows, columns)), random.integers(2, size=rows).astype(float)
        for name, loss, shapes in (
            ("logistic regression", logistic_loss, [columns, 1]),
            ("two-layer network", network_loss, [(columns, 64), 64, 64, 1]),
        ):
            weights = [random.normal(0, 0.1, shape) for shape in shapes]
            ours = nd.grad(partial(loss, np, points, labels))
            theirs = autograd.grad(partial(loss, anp, points, labels))
            for pair in zip(ours(weights), theirs(weights), strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-12)
            statements = [("f(w)", {"f": function, "w": weights}) for function in (ours, theirs)]
            yield f"{name}, {rows:,} x {columns}", "autograd", GRADIENT_LIMIT, statements


def call_cases():
    x = np.linspace(0, 1, 16).reshape(4, 4)
    for call in CALLS:
        statements = [(call, {"m": xp, "x": nd.Array(x)}), (call, {"m": np, "x": x})]
        yield f"{call.replace('m.', 'xp.')}, 4 x 4", "NumPy", CALL_LIMIT, statements


def is_over(name, ours, theirs, unit, other, limit):
    print(f"{name:36}{ours:10.2f} {unit}{theirs:10.2f} {unit} {other:9}{ours / theirs:5.2f}{limit:7}")
    return ours / theirs > limit


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="only check that it runs; no limits apply")
    parser.add_argument("--solvers", action="store_true", help="only the solvers, with their peak memory")
    options = parser.parse_args()
    turns = (3, 0.001) if options.quick else (9, 0.05)
    print(f"{'':36}{'nbdispatch':>13}{'other':>13}{'':10}ratio  limit")
    missed = False
    for name, pair in solver_cases(options.quick):
        times = best_times([("f()", {"f": function}) for function in pair], *turns)
        missed |= is_over(name, *times * 1e3, "ms", "autograd", GRADIENT_LIMIT)
        missed |= is_over(
            "  peak memory", *(peak_bytes(f) / 1e6 for f in pair), "MB", "autograd", GRADIENT_LIMIT
        )
    others = (
        () if options.solvers else (*gradient_cases(SIZES[:1] if options.quick else SIZES), *call_cases())
    )
    for name, other, limit, statements in others:
        missed |= is_over(name, *best_times(statements, *turns) * 1e6, "us", other, limit)
    return int(missed and not options.quick)


if __name__ == "__main__":
    sys.exit(main())
