"""The GPU backend. CuPy is imported when a device is first used."""
