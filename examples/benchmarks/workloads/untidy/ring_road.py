# Transport: jams on a ring road in the Nagel-Schreckenberg model, at several densities.
# %%
import random
import numpy as np
import matplotlib.pyplot as plt
random.seed(5)
road_length = 500
vmax = 5
p_slow = 0.3
# %% dispatch
densities = [0.05, 0.1, 0.2, 0.35, 0.5]
flows = []
for rho in densities:
    places = sorted(random.sample(range(road_length), int(rho*road_length)))
    cars = [{'pos': p, 'v': 0, 'laps': 0} for p in places]
    spacetime = np.zeros((900, road_length), dtype=bool)
    moved = 0
    for t in range(900):
        for i, car in enumerate(cars):
            ahead = cars[(i+1) % len(cars)]
            gap = (ahead['pos'] - car['pos'] - 1) % road_length
            car['v'] = min(car['v'] + 1, vmax, gap)
            if car['v'] > 0 and random.random() < p_slow:
                car['v'] -= 1
        for car in cars:
            car['pos'] += car['v']
            if car['pos'] >= road_length:
                car['pos'] -= road_length
                car['laps'] += 1
            spacetime[t, car['pos']] = True
            moved += car['v']
    flows.append(moved/900/road_length)
    print('density', rho, 'flow', round(flows[-1], 3))
# %%
plt.plot(densities, flows)
plt.close()
