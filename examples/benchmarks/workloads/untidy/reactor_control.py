# Chemical engineering: tuning a PID controller that cools a stirred-tank reactor.
# %%
from dataclasses import dataclass
import numpy as np
import matplotlib.pyplot as plt

@dataclass
class PID:
    Kp: float
    Ki: float
    Kd: float = 0
    integral: float = 0
    previous: float = None

    def __call__(self, error, dt):
        self.integral += error*dt
        slope = 0 if self.previous is None else (error - self.previous)/dt
        self.previous = error
        return self.Kp*error + self.Ki*self.integral + self.Kd*slope

q, Vol, rho, Cp, dH, UA = 100, 100, 1000, 0.239, -5e4, 5e4
k0, EoverR = 7.2e10, 8750

def cstr(y, Tc, Tf=350, Caf=1):
    Ca, T = y
    rate = k0*np.exp(-EoverR/T)*Ca
    dCa = q/Vol*(Caf - Ca) - rate
    dT = q/Vol*(Tf - T) - dH/(rho*Cp)*rate + UA/(Vol*rho*Cp)*(Tc - T)
    return [dCa, dT]
# %% dispatch
dt = 0.002
results = []
for Kp in (4, 6, 9):
    for Ki in (2, 8, 16):
        pid = PID(Kp, Ki, Kd=0.05)
        y = np.array([0.877, 324.5])
        log = []
        iae = 0
        for k in range(5000):
            t = k*dt
            setpoint = 325 if t < 1 else 340 if t < 6 else 330
            error = setpoint - y[1]
            Tc = np.clip(300 + pid(error, dt), 250, 350)
            y = y + dt*np.array(cstr(y, Tc))
            iae += abs(error)*dt
            log.append([t, y[0], y[1], Tc])
        results.append({'Kp': Kp, 'Ki': Ki, 'IAE': iae})
print(min(results, key=lambda row: row['IAE']))
# %%
log = np.array(log)
plt.plot(log[:, 0], log[:, 2])
plt.close()
