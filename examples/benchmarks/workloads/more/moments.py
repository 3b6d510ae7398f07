# Statistics: standard scores, skewness and kurtosis by column, and a test between two halves.
# %%
import numpy as np
table = np.random.default_rng(25).gamma(2.0, size=(20_000, 300))
# %% dispatch
scores = (table - table.mean(axis=0)) / table.std(axis=0, ddof=1)
skewness, kurtosis = (scores * scores * scores).mean(axis=0), ((scores * scores) ** 2).mean(axis=0) - 3
first, second = table[:10_000], table[10_000:]
welch = (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt((first.var(axis=0) + second.var(axis=0)) / 10_000)
scores[np.abs(scores) > 3] = 0
