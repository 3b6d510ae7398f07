# Hydrology: a snow and soil bucket model, calibrated by trying random parameters.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(7)
ndays = 3650
doy = np.arange(ndays) % 365
temp = 6 - 11*np.cos(2*np.pi*doy/365) + np.random.normal(0, 3, ndays)
precip = np.random.gamma(0.5, 6, ndays)
pet = np.clip(0.2*temp, 0, None)

def run_model(par):
    snow = 0; soil = 50; gw = 10
    Q = []
    for P, T, E in zip(precip, temp, pet):
        if T < par['TT']:
            snow += P
            water = 0
        else:
            melt = min(snow, par['DDF']*(T - par['TT']))
            snow -= melt
            water = P + melt
        recharge = water * (soil/par['FC'])**par['BETA']
        soil = soil + water - recharge
        if soil > par['FC']:
            recharge += soil - par['FC']
            soil = par['FC']
        soil = max(soil - E*min(1, soil/(0.7*par['FC'])), 0)
        gw += recharge
        q = par['K']*gw
        gw -= q
        Q.append(q)
    return np.array(Q)

def nse(sim, obs):
    return 1 - np.nansum((sim-obs)**2)/np.nansum((obs-np.nanmean(obs))**2)

Qobs = run_model({'TT': 0, 'DDF': 3, 'FC': 180, 'BETA': 2, 'K': 0.08}) * np.random.lognormal(0, 0.1, ndays)
Qobs[400:430] = np.nan   # gauge was broken
bounds = {'TT': (-2, 2), 'DDF': (1, 6), 'FC': (80, 400), 'BETA': (1, 4), 'K': (0.01, 0.3)}
# %% dispatch
best = -999
scores = []
for trial in range(100):
    par = {name: np.random.uniform(lo, hi) for name, (lo, hi) in bounds.items()}
    score = nse(run_model(par), Qobs)
    scores.append(score)
    if score > best:
        best, best_par = score, par
        print("trial %d: NSE = %.3f" % (trial, score))
# %%
plt.plot(run_model(best_par)[:730])
plt.close()
