# Nuclear engineering: neutrons that scatter through a shield, followed one at a time.
# %%
from math import *
from collections import Counter
import numpy as np
import matplotlib.pyplot as plt
rng = np.random.RandomState(99)
thickness = 12.0   # cm
A = 12

def cross_sections(E):
    """scattering and absorption, in 1/cm"""
    return 0.38, 0.004 + 0.0006/sqrt(E)
# %% dispatch
fate = Counter()
dose = np.zeros(24)
exit_energies = []
n_particles = 15000
for n in range(n_particles):
    x, mu, E = 0, 1, 2.0
    alive = True
    while alive:
        sig_s, sig_a = cross_sections(E)
        sig_t = sig_s + sig_a
        x += -mu*log(1 - rng.rand())/sig_t
        if x < 0:
            fate['reflected'] += 1
            alive = False
        elif x >= thickness:
            fate['transmitted'] += 1
            exit_energies.append(E)
            alive = False
        elif rng.rand() < sig_a/sig_t:
            fate['absorbed'] += 1
            dose[int(x/thickness*len(dose))] += E
            alive = False
        else:
            c = 2*rng.rand() - 1
            phi = 2*pi*rng.rand()
            Enew = E*(A**2 + 2*A*c + 1)/(A + 1)**2
            dose[int(x/thickness*len(dose))] += E - Enew
            E = Enew
            mu = mu*c + sqrt(max(0, 1 - mu*mu))*sqrt(1 - c*c)*cos(phi)
    if (n + 1) % 5000 == 0:
        print(n + 1, dict(fate))
# %%
plt.plot(dose)
plt.close()
