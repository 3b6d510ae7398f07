# Economics: value function iteration for a household that saves against unemployment.
# %%
import numpy as np
import matplotlib.pyplot as plt
beta = 0.9
sigma = 2
r = 0.03
na = 40
agrid = np.linspace(0, 12, na)
income = [0.3, 1.0]
Pi = np.array([[0.5, 0.5], [0.07, 0.93]])

def u(c):
    if sigma == 1:
        return np.log(c)
    return c**(1-sigma)/(1-sigma)
# %% dispatch
V = np.zeros((na, 2))
policy = np.zeros((na, 2), dtype=int)
diff = 1
it = 0
while diff > 1e-4 and it < 1000:
    Vnew = np.empty_like(V)
    for s, y in enumerate(income):
        for i, a in enumerate(agrid):
            vmax = -np.inf
            for j in range(na):
                c = (1+r)*a + y - agrid[j]
                if c <= 0:
                    break
                val = u(c) + beta*np.dot(Pi[s, :], V[j, :])
                if val > vmax:
                    vmax = val
                    policy[i, s] = j
            Vnew[i, s] = vmax
    diff = np.max(np.abs(Vnew - V))
    V = Vnew
    it += 1
    if it % 25 == 0:
        print(it, diff)
# %%
plt.plot(agrid, agrid[policy])
plt.close()
