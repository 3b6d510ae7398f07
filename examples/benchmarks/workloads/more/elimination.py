# Linear algebra with a loop: LU factors by rank-one updates of a block that shrinks at every turn.
# %%
import numpy as np
a = np.random.default_rng(28).random((700, 700)) + 700 * np.eye(700)
# %% dispatch
for k in range(len(a) - 1):
    a[k + 1 :, k] /= a[k, k]
    a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
