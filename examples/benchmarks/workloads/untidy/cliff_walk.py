# Reinforcement learning: tabular Q-learning on a walk beside a cliff.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(0)

class CliffWorld:
    moves = {0: (-1, 0), 1: (0, 1), 2: (1, 0), 3: (0, -1)}

    def __init__(self, rows=4, cols=12):
        self.rows, self.cols = rows, cols
        self.goal = (rows - 1, cols - 1)

    def reset(self):
        self.state = (self.rows - 1, 0)
        return self.state

    def step(self, action):
        dr, dc = self.moves[action]
        r = max(0, min(self.rows - 1, self.state[0] + dr))
        c = max(0, min(self.cols - 1, self.state[1] + dc))
        if r == self.rows - 1 and 0 < c < self.cols - 1:
            return self.reset(), -100, False
        self.state = (r, c)
        return self.state, -1, self.state == self.goal

def choose_action(state):
    if np.random.uniform() < epsilon:
        return np.random.randint(4)
    return np.argmax(Q[state])

env = CliffWorld()
# %% dispatch
Q = np.zeros((env.rows, env.cols, 4))
alpha, gamma, epsilon = 0.3, 0.99, 0.5
returns = []
for episode in range(3500):
    state = env.reset()
    done = False
    total = 0
    while not done:
        action = choose_action(state)
        new_state, reward, done = env.step(action)
        target = reward + gamma*np.max(Q[new_state])*(not done)
        Q[state][action] += alpha*(target - Q[state][action])
        state = new_state
        total += reward
    returns.append(total)
    epsilon = max(0.05, epsilon*0.995)
    if episode % 100 == 0:
        print(f"Episode {episode}, mean return {np.mean(returns[-100:]):.1f}")
# %%
plt.plot(returns)
plt.close()
