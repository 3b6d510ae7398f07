"""Time gradients against the autograd package, and small `xp` calls against NumPy.

python examples/benchmarks/gradients.py [--quick]

Each figure is the best of several alternating turns. Exits with 1 if a ratio is over its limit.
"""

import argparse
import sys
import timeit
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="only check that it runs; no limits apply")
    quick = parser.parse_args().quick
    missed = False
    print(f"{'':36}{'nbdispatch':>13}{'other':>13}{'':10}ratio  limit")
    for name, other, limit, statements in (*gradient_cases(SIZES[:1] if quick else SIZES), *call_cases()):
        ours, theirs = best_times(statements, *((3, 0.001) if quick else (9, 0.05)))
        missed |= ours / theirs > limit
        print(f"{name:36}{ours * 1e6:10.2f} us{theirs * 1e6:10.2f} us {other:9}{ours / theirs:5.2f}{limit:7}")
    return int(missed and not quick)


if __name__ == "__main__":
    sys.exit(main())
