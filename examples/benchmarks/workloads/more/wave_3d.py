# Finite differences in three dimensions: a seven-point wave equation with three time levels.
# %%
import numpy as np
rng = np.random.default_rng(22)
now, speed = rng.normal(size=(130, 130, 130)), rng.uniform(0.05, 0.1, (128, 128, 128))
before = now.copy()
# %% dispatch
for _ in range(10):
    core = now[1:-1, 1:-1, 1:-1]
    before[1:-1, 1:-1, 1:-1] = 2 * core - before[1:-1, 1:-1, 1:-1] + speed * (
        now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] + now[1:-1, 2:, 1:-1] + now[1:-1, :-2, 1:-1]
        + now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2] - 6 * core
    )
    before, now = now, before
