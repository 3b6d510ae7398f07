# Social science: grow a network of friends, then measure its distances, clusters and ranks.
# %%
import random
from collections import defaultdict, deque
import matplotlib.pyplot as plt
random.seed(8)
n = 900
friends = defaultdict(list)
ends = [0, 1]
friends[0].append(1); friends[1].append(0)
for new in range(2, n):
    for old in sorted({random.choice(ends) for _ in range(3)}):
        friends[new].append(old)
        friends[old].append(new)
        ends += [new, old]

def hops_from(source):
    hops = {source: 0}
    queue = deque([source])
    while queue:
        person = queue.popleft()
        for friend in friends[person]:
            if friend not in hops:
                hops[friend] = hops[person] + 1
                queue.append(friend)
    return hops
# %% dispatch
closeness = []
clustering = []
for person in range(n):
    closeness.append((n - 1)/sum(hops_from(person).values()))
    mine = friends[person]
    links = 0
    for a in mine:
        for b in mine:
            if a < b and b in friends[a]:
                links += 1
    k = len(mine)
    clustering.append(2*links/(k*(k-1)) if k > 1 else 0)
    if person % 100 == 0:
        print(person, end=' ')

rank = [1/n]*n
for sweep in range(200):
    new_rank = [0.15/n]*n
    for person, theirs in friends.items():
        for friend in theirs:
            new_rank[friend] += 0.85*rank[person]/len(theirs)
    rank = new_rank
# %%
plt.scatter(closeness, rank)
plt.close()
