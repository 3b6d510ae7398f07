# Statistical physics: the 2D Ising model by Metropolis flips, at a few temperatures.
# %%
import numpy as np
import matplotlib.pyplot as plt
from numpy.random import rand, randint
np.random.seed(1)
L = 16
J = 1

def calcEnergy(spins):
    E = 0
    for i in range(len(spins)):
        for j in range(len(spins)):
            E += -J*spins[i,j]*(spins[(i+1)%L,j] + spins[i,(j+1)%L])
    return E

def sweep(spins, beta):
    global nflips
    for k in range(L*L):
        a = randint(0, L)
        b = randint(0, L)
        s = spins[a, b]
        nb = spins[(a+1)%L,b] + spins[a,(b+1)%L] + spins[a-1,b] + spins[a,b-1]
        dE = 2*J*s*nb
        if dE <= 0 or rand() < np.exp(-dE*beta):
            spins[a, b] *= -1
            nflips += 1
# %% dispatch
temps = [1.5, 2.27, 3.5]
nflips = 0
Ms = []; Es = []
for T in temps:
    spins = np.random.choice([-1, 1], size=(L, L))
    M = E = 0
    for it in range(85):
        sweep(spins, 1.0/T)
        if it >= 25:   # equilibrated?
            M += abs(np.sum(spins))
            E += calcEnergy(spins)
    Ms.append(M/60/L**2)
    Es.append(E/60/L**2)
    print("T =", T, "M =", Ms[-1])
# %%
plt.plot(temps, Ms, 'o-')
plt.xlabel('T')
plt.close()
