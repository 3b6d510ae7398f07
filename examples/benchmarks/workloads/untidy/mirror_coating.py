# Optics: the reflectance of a stack of thin films, by transfer matrices.
# %%
import numpy as np
from numpy import pi, sin, cos
import matplotlib.pyplot as plt

def n_TiO2(lam):
    return 2.2 + 4.5e4/lam**2 + 1e-4j

def n_SiO2(lam):
    return 1.45 + 3.5e3/lam**2

layers = [(n_TiO2, 59.0), (n_SiO2, 94.0)] * 10
n_air, n_glass = 1, 1.52
wavelengths = np.linspace(380, 900, 1200)
# %% dispatch
R = np.zeros((2, len(wavelengths)))
for a, degrees in enumerate([0, 45]):
    theta = np.radians(degrees)
    for w in range(len(wavelengths)):
        lam = wavelengths[w]
        M = np.eye(2, dtype=complex)
        for material, d in layers:
            n = material(lam)
            cos_t = np.sqrt(1 - (sin(theta)/n)**2 + 0j)
            delta = 2*pi*n*d*cos_t/lam
            eta = n*cos_t   # s polarisation
            M = M @ np.array([[cos(delta), -1j*sin(delta)/eta],
                              [-1j*eta*sin(delta), cos(delta)]])
        eta0 = n_air*cos(theta)
        eta_s = np.sqrt(n_glass**2 - sin(theta)**2)
        B, C = M.dot([1, eta_s])
        R[a, w] = abs((eta0*B - C)/(eta0*B + C))**2
    print(degrees, 'deg: peak at', round(wavelengths[R[a].argmax()], 1), 'nm')
# %%
plt.plot(wavelengths, R.T)
plt.close()
