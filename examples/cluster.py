"""Run plain NumPy code on a Dask cluster of two worker processes on this machine.

    python examples/cluster.py [POINTS]

With the default of 40,000 points, each of the matrices in `mean_similarity` would take 12.8 GB.
"""

import sys

import numpy as np
from distributed import Client, LocalCluster

import nbdispatch as nd


@nd.dispatch("dask")
def mean_similarity(points):
    distances = np.abs(points[:, None] - points[None, :])
    return np.exp(-distances).mean()


def main(count=40_000):
    # For a cluster of your own, give its scheduler's address to Client instead.
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        print("dashboard:", client.dashboard_link)
        print("mean similarity:", mean_similarity(np.linspace(0, 1, count)))
    print(nd.stats())


if __name__ == "__main__":  # the workers import this file
    main(*map(int, sys.argv[1:2]))
