# Epidemiology: people who wander about a town and infect those near them.
# %%
import random
import math
import matplotlib.pyplot as plt
random.seed(42)

class Person:
    def __init__(self, id):
        self.id = id
        self.x = random.uniform(0, 100)
        self.y = random.uniform(0, 100)
        self.status = 'S'
        self.days_sick = 0

    def move(self):
        angle = random.random() * 2 * math.pi
        self.x = min(max(self.x + SPEED*math.cos(angle), 0), 100)
        self.y = min(max(self.y + SPEED*math.sin(angle), 0), 100)

    def distance(self, other):
        return ((self.x - other.x)**2 + (self.y - other.y)**2)**0.5

SPEED = 2.5
RADIUS = 3
P_INFECT = 0.25
people = [Person(i) for i in range(400)]
for p in people[:4]:
    p.status = 'I'
# %% dispatch
history = {'S': [], 'I': [], 'R': []}
for day in range(200):
    for p in people:
        p.move()
    sick = [p for p in people if p.status == 'I']
    for p in sick:
        for other in people:
            if other is p or other.status != 'S':
                continue
            if p.distance(other) < RADIUS and random.random() < P_INFECT:
                other.status = 'I'
        p.days_sick += 1
        if p.days_sick > 14:
            p.status = 'R'
    for key in history:
        history[key].append(sum(1 for p in people if p.status == key))
    if day % 100 == 0:
        print('day', day, 'infected', history['I'][-1])
# %%
for key, counts in history.items():
    plt.plot(counts, label=key)
plt.close()
