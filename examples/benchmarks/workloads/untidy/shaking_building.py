# Earthquake engineering: a response spectrum by Newmark's method, with a spring that yields.
# %%
import numpy as np
import matplotlib.pyplot as plt
np.random.seed(1940)
dt = 0.01
t = np.arange(0, 30, dt)
ag = 3*np.convolve(np.random.randn(len(t)), np.ones(5)/5, 'same') * (t/4)*np.exp(1 - t/4)
gamma, beta = 1/2, 1/4

def newmark(Tn, zeta=0.05, fy=2.0, m=1):
    wn = 2*np.pi/Tn
    k = m*wn**2
    c = 2*zeta*m*wn
    u = np.zeros_like(ag); v = np.zeros_like(ag); a = np.zeros_like(ag)
    fs = 0
    for i in range(len(ag) - 1):
        u[i+1] = u[i]
        for iteration in range(20):
            trial = fs + k*(u[i+1] - u[i])
            f = trial if abs(trial) < fy else np.sign(trial)*fy
            kt = k if abs(trial) < fy else 0
            a[i+1] = (u[i+1] - u[i] - dt*v[i])/(beta*dt**2) - (1/(2*beta) - 1)*a[i]
            v[i+1] = v[i] + dt*((1 - gamma)*a[i] + gamma*a[i+1])
            residual = -m*ag[i+1] - m*a[i+1] - c*v[i+1] - f
            if abs(residual) < 1e-8:
                break
            u[i+1] += residual/(kt + gamma*c/(beta*dt) + m/(beta*dt**2))
        else:
            print('no convergence at step', i)
        fs = f
    return u, v, a
# %% dispatch
periods = np.logspace(-1, 0.6, 34)
Sd, Sa = [], []
for Tn in periods:
    u, v, a = newmark(Tn)
    Sd.append(max(abs(u)))
    Sa.append(np.abs(a + ag).max()/9.81)
# %%
plt.loglog(periods, Sd)
plt.close()
