# Quantum mechanics: the levels of an anharmonic well, by Numerov shooting and bisection.
# %%
import numpy as np
import matplotlib.pyplot as plt
N = 1000
x = np.linspace(-5, 5, N)
h = x[1] - x[0]

def V(x, lam=0.1):
    return 0.5*x**2 + lam*x**4

def shoot(E):
    global psi
    k2 = 2*(E - V(x))
    psi = [0, 1e-6]
    for i in range(1, N-1):
        nxt = (2*(1 - 5*h**2/12*k2[i])*psi[i] - (1 + h**2/12*k2[i-1])*psi[i-1]) / (1 + h**2/12*k2[i+1])
        psi.append(nxt)
    return psi[-1]

def bisect(f, lo, hi, tol=1e-10):
    flo = f(lo)
    while hi - lo > tol:
        mid = (lo + hi)/2
        fmid = f(mid)
        if np.sign(fmid) == np.sign(flo):
            lo, flo = mid, fmid
        else:
            hi = mid
    return (lo + hi)/2
# %% dispatch
levels = []
states = []
E = 0
last = shoot(E)
while len(levels) < 7:
    E += 0.2
    end = shoot(E)
    if end*last < 0:
        levels.append(bisect(shoot, E - 0.2, E))
        states.append(np.array(psi)/np.sqrt(sum(p**2 for p in psi)*h))
        print(f"E_{len(levels)-1} = {levels[-1]:.6f}")
    last = end
# %%
plt.plot(x, states[0])
plt.close()
