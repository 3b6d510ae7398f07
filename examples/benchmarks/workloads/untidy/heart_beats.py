# Biomedical signals: filter a noisy ECG sample by sample, and find the beats with a moving threshold.
# %%
import numpy as np
import matplotlib.pyplot as plt
rng = np.random.default_rng(60)
fs = 250
t = np.arange(0, 240, 1/fs)
phase = (1.2*t + 0.3*np.sin(0.2*t)) % 1
clean = np.exp(-((phase - 0.3)/0.015)**2) + 0.2*np.exp(-((phase - 0.6)/0.06)**2)
raw = (800*(clean + 0.2*np.sin(2*np.pi*50*t) + rng.normal(0, 0.03, t.size))).astype(np.int16)
b = [0.9565, -0.5912, 0.9565]   # 50 Hz notch
a = [1, -0.5912, 0.9131]

def iir(b, a, x):
    y = np.zeros(len(x), dtype=np.float32)
    for n in range(len(x)):
        acc = 0
        for k in range(len(b)):
            if n - k >= 0:
                acc += b[k]*x[n-k]
                if k > 0:
                    acc -= a[k]*y[n-k]
        y[n] = acc/a[0]
    return y
# %% dispatch
ecg = iir(b, a, raw/800)
energy = np.diff(ecg)**2
smooth = []
for i in range(len(energy)):
    smooth.append(np.mean(energy[max(0, i-20):i+1]))

beats = []
level = 0.01
i = 1
while i < len(smooth) - 1:
    if smooth[i] > 0.5*level and smooth[i-1] < smooth[i] >= smooth[i+1]:
        beats.append(i)
        level = 0.875*level + 0.125*smooth[i]
        i += int(0.25*fs)   # refractory period
    else:
        i += 1
rr = [(beats[k+1] - beats[k])/fs for k in range(len(beats) - 1)]
print("heart rate: %.1f bpm" % (60/np.mean(rr)))
# %%
plt.plot(rr)
plt.close()
