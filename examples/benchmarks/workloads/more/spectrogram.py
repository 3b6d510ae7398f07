# Signal processing: windowed frames through an FFT, which stays on NumPy, and their power.
# %%
import numpy as np
frames = np.random.default_rng(24).integers(-20_000, 20_000, (8000, 512), dtype=np.int16)
window = np.hanning(512)
# %% dispatch
scaled = frames / 32768
spectrum = np.fft.rfft((scaled - scaled.mean(axis=1, keepdims=True)) * window)
power = 10 * np.log10(spectrum.real**2 + spectrum.imag**2 + 1e-12)
flux = np.maximum(np.diff(power, axis=0), 0).sum(axis=1)
