"""`--verify`: checking a backend's results against NumPy's."""
