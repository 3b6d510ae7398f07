# Operations research: a delivery round shortened by simulated annealing.
# %%
import math, random
import matplotlib.pyplot as plt
random.seed(3)
N = 60
cities = [(random.random()*100, random.random()*100) for _ in range(N)]

def dist(a, b):
    x1, y1 = cities[a]
    x2, y2 = cities[b]
    return math.hypot(x2-x1, y2-y1)

def tour_length(tour):
    return sum(dist(tour[k-1], tour[k]) for k in range(len(tour)))
# %% dispatch
tour = list(range(N))
random.shuffle(tour)
current = tour_length(tour)
best, best_tour = current, tour[:]
T = 50
lengths = []
step = 0
while T > 0.05:
    for _ in range(200):
        i, j = sorted(random.sample(range(N), 2))
        if j - i >= N - 1:
            continue
        delta = (dist(tour[i-1], tour[j]) + dist(tour[i], tour[(j+1) % N])
                 - dist(tour[i-1], tour[i]) - dist(tour[j], tour[(j+1) % N]))
        if delta < 0 or random.random() < math.exp(-delta/T):
            tour[i:j+1] = tour[i:j+1][::-1]
            current += delta
            if current < best:
                best = current
                best_tour = tour.copy()
    T *= 0.988
    lengths.append(current)
    step += 1
    if step % 100 == 0:
        print("T={:.2f}  length={:.1f}".format(T, current))
# %%
plt.plot([cities[c][0] for c in best_tour], [cities[c][1] for c in best_tour])
plt.close()
