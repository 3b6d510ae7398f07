# Climate: shallow-water waves on a periodic grid, with np.roll for the neighbours.
# %%
import numpy as np
rng = np.random.default_rng(20)
height, east, north = 1 + 0.01 * rng.random((700, 700)), np.zeros((700, 700)), np.zeros((700, 700))

def slope(field, axis):
    return (np.roll(field, -1, axis) - np.roll(field, 1, axis)) * 0.5
# %% dispatch
for _ in range(15):
    east, north = east - 0.1 * (9.81 * slope(height, 1) - 0.01 * north), north - 0.1 * (9.81 * slope(height, 0) + 0.01 * east)
    height = height - 0.1 * (slope(height * east, 1) + slope(height * north, 0))
