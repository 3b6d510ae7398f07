"""Cells that the browser tests run."""

START = "%load_ext nbdispatch\nimport numpy as np\na = np.linspace(0, 1, 200_000)"
WORK = "%%dispatch\nb = np.exp(a) * 2 + 1"
UNTIL_TOLD = """%%dispatch
import os, time
while not os.path.exists("stop"):
    b = np.exp(a) * 2 + 1
    time.sleep(0.01)
os.remove("stop")"""
