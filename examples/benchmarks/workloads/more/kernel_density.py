# Statistics: a Gaussian kernel density estimate at several bandwidths.
# %%
import numpy as np
sample, grid = np.random.default_rng(26).normal(size=8000), np.linspace(-4, 4, 1000)

def density(width):
    return np.exp(-0.5 * ((grid[:, None] - sample) / width) ** 2).mean(axis=1) / (width * np.sqrt(2 * np.pi))
# %% dispatch
curves = [density(width) for width in (0.25, 0.4, 0.6)]
