# Climate: dew points over a year of gridded readings, then anomalies from the mean of each cell.
# %%
import numpy as np
rng = np.random.default_rng(21)
celsius, relative = rng.uniform(-10, 35, (365, 90, 180)).astype(np.float32), rng.uniform(0.1, 1, (365, 90, 180)).astype(np.float32)
# %% dispatch
gamma = np.log(relative) + 17.625 * celsius / (243.04 + celsius)
dew = 243.04 * gamma / (17.625 - gamma)
anomaly = (dew - dew.mean(axis=0)) / dew.std(axis=0)
muggy_days = ((dew > 20) & (celsius > 28)).sum(axis=0)
