# Astronomy: look for a planet's transits by folding a light curve at many periods.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(12)
time = np.sort(np.random.uniform(0, 27, 1500))
err = np.random.uniform(0.0008, 0.0015, len(time))
flux = 1 + err*np.random.randn(len(time))
flux[(time - 0.7) % 3.21 < 0.11] -= 0.004
flux[np.random.randint(0, len(time), 20)] = np.nan
nbins = 50
# %% dispatch
periods = np.linspace(2, 5, 120)
power = []
best = (0, None, None)
mean_flux = np.nanmean(flux)
for ip, P in enumerate(periods):
    total = np.zeros(nbins)
    weight = np.zeros(nbins)
    for i in range(len(time)):
        if np.isnan(flux[i]):
            continue
        b = int(np.floor((time[i] % P)/P*nbins))
        w = 1/err[i]**2
        total[b] += w*(flux[i] - mean_flux)
        weight[b] += w
    strongest = 0
    for start in range(nbins):
        for width in [1, 2, 3]:
            s = total[start:start+width].sum()
            r = weight[start:start+width].sum()
            if r > 0 and s < 0:
                snr = -s/r**0.5
                strongest = max(strongest, snr)
                if snr > best[0]:
                    best = (snr, P, start/nbins)
    power.append(strongest)
    if ip % 100 == 0:
        print(ip, '/', len(periods))
print('best period', best[1])
# %%
plt.plot(periods, power)
plt.close()
