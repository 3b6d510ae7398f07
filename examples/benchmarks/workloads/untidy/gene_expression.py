# Systems biology: Gillespie's algorithm for a gene that represses itself.
# %%
import numpy as np
import matplotlib.pyplot as plt
rng = np.random.default_rng(2024)
params = dict(k_tx=4.0, k_tl=2.0, g_m=0.5, g_p=0.1, K=60, hill=2)
stoich = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

def propensities(state, p):
    mrna, protein = state
    return np.array([p['k_tx'] / (1 + (protein/p['K'])**p['hill']),
                     p['g_m']*mrna,
                     p['k_tl']*mrna,
                     p['g_p']*protein])
# %% dispatch
t = 0
t_end = 2500
state = np.array([0, 0])
ts, traj = [t], [state.copy()]
while t < t_end:
    a = propensities(state, params)
    a0 = a.sum()
    if a0 == 0:
        break
    t += -np.log(rng.random())/a0
    r = rng.random()*a0
    which = np.searchsorted(np.cumsum(a), r)
    state = state + stoich[which]
    ts.append(t)
    traj.append(state.copy())
traj = np.array(traj)
print(len(ts), "events, Fano factor", traj[:,1].var()/traj[:,1].mean())
# %%
plt.step(ts[:2000], traj[:2000, 1])
plt.close()
