# Ecology: a forest that grows, is struck by lightning and burns, as a cellular automaton.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(0)
EMPTY, TREE, FIRE = 0, 1, 2
neighbourhood = ((-1,0), (1,0), (0,-1), (0,1))
nx, ny = 60, 60
p_grow, p_lightning = 0.02, 0.0002
forest = (np.random.random((ny, nx)) < 0.5).astype(np.uint8)

def burning_neighbour(grid, y, x):
    for dy, dx in neighbourhood:
        if 0 <= y+dy < ny and 0 <= x+dx < nx and grid[y+dy][x+dx] == FIRE:
            return True
    return False

def iterate(grid):
    new = grid.copy()
    for y in range(ny):
        for x in range(nx):
            cell = grid[y, x]
            if cell == FIRE:
                new[y, x] = EMPTY
            elif cell == TREE:
                if burning_neighbour(grid, y, x) or np.random.random() < p_lightning:
                    new[y, x] = FIRE
            elif np.random.random() < p_grow:
                new[y, x] = TREE
    return new
# %% dispatch
cover, burning = [], []
for year in range(110):
    forest = iterate(forest)
    cover.append((forest == TREE).mean())
    burning.append(np.count_nonzero(forest == FIRE))
    if year % 100 == 0: print(year, cover[-1])
# %%
plt.imshow(forest)
plt.close()
