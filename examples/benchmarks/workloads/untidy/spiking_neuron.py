# Neuroscience: the firing rate of a Hodgkin-Huxley neuron against the injected current.
# %%
import numpy as np
import matplotlib.pyplot as plt

gNa, gK, gL = 120, 36, 0.3    # mS/cm^2
ENa, EK, EL = 50, -77, -54.387
Cm = 1

alpha_m = lambda V: 0.1*(V+40)/(1 - np.exp(-(V+40)/10))
beta_m = lambda V: 4*np.exp(-(V+65)/18)
def alpha_h(V): return 0.07*np.exp(-(V+65)/20)
def beta_h(V): return 1/(1 + np.exp(-(V+35)/10))
def alpha_n(V): return 0.01*(V+55)/(1 - np.exp(-(V+55)/10))
def beta_n(V): return 0.125*np.exp(-(V+65)/80)

def I_inj(t, amp):
    if t > 10 and t < 140:
        return amp
    else:
        return 0
# %% dispatch
dt = 0.01
time = np.arange(0, 150, dt)
rates = {}
for amp in [2, 7, 12, 20]:
    V = np.zeros(len(time))
    V[0] = -65
    m, h, n = 0.05, 0.6, 0.32
    spikes = []
    for i, t in enumerate(time[:-1]):
        m += dt*(alpha_m(V[i])*(1-m) - beta_m(V[i])*m)
        h += dt*(alpha_h(V[i])*(1-h) - beta_h(V[i])*h)
        n += dt*(alpha_n(V[i])*(1-n) - beta_n(V[i])*n)
        INa = gNa * m**3 * h * (V[i]-ENa)
        IK = gK * n**4 * (V[i]-EK)
        V[i+1] = V[i] + dt*(I_inj(t, amp) - INa - IK - gL*(V[i]-EL))/Cm
        if V[i] < 0 <= V[i+1]:
            spikes.append(t)
    rates[amp] = len(spikes)/0.13
    print(f"{amp} uA: {len(spikes)} spikes")
# %%
plt.plot(time, V)
plt.ylabel('mV')
plt.close()
