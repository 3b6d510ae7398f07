# Linear algebra over (min, +): all shortest paths, one intermediate node at a time.
# %%
import numpy as np
distance = np.random.default_rng(29).integers(1, 1000, (600, 600), dtype=np.int32)
# %% dispatch
for k in range(len(distance)):
    distance[:] = np.minimum(distance, distance[:, k, None] + distance[k])
