# Signal processing: mix down, filter with a few taps, and take the envelope in decibels.
# %%
import numpy as np
t = np.arange(2_000_000) / 48_000
signal = np.sin(9000 * t) * (1.2 + np.sin(30 * t)) + 0.1 * np.random.default_rng(23).normal(size=t.size)
taps = np.hanning(9)[1:-1]
# %% dispatch
mixed = signal * np.exp(-9000j * t)
low = np.zeros(t.size - len(taps), complex)
for k, tap in enumerate(taps):
    low += tap * mixed[k : k + low.size]
decibels = 20 * np.log10(np.abs(low) + 1e-12)
