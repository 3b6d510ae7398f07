# A small neural network trained with Adam: matrix products between elementwise steps.
# %%
import numpy as np
rng = np.random.default_rng(27)
x, y = rng.normal(size=(2000, 32)), rng.random((2000, 8))
weights = [0.1 * rng.normal(size=(32, 256)), 0.1 * rng.normal(size=(256, 8))]
first, second = [np.zeros_like(w) for w in weights], [np.zeros_like(w) for w in weights]
# %% dispatch
for turn in range(1, 26):
    hidden = 1 / (1 + np.exp(-(x @ weights[0])))
    error = (hidden @ weights[1] - y) / len(x)
    slopes = [x.T @ (error @ weights[1].T * hidden * (1 - hidden)), hidden.T @ error]
    for w, g, m, v in zip(weights, slopes, first, second):
        m[:] = 0.9 * m + 0.1 * g
        v[:] = 0.999 * v + 0.001 * g * g
        w -= 0.01 * m / (1 - 0.9**turn) / (np.sqrt(v / (1 - 0.999**turn)) + 1e-8)
