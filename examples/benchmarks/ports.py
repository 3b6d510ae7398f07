"""The fast workloads at a GPU's sizes, and their ports to plain CuPy.

A port uploads its inputs, runs the workload's own cell with CuPy's names in place of NumPy's, and
downloads its results. That is how a NumPy user would write it, with no kernels of their own.
"""

from typing import NamedTuple

from examples.benchmarks.cells import WORKLOADS, read_cells


class Port(NamedTuple):
    sizes: dict[str, tuple[int, int]]
    """For each number in the workload's set-up, its value on a GPU and in a quick check."""
    upload: str
    results: str
    """Those that both versions are compared on, and all that the port downloads."""


def _upload(names: str) -> str:
    return f"{names}, = map(np.asarray, [{names}])"


PORTS = {
    "activations": Port({"8192": (65_536, 4)}, _upload("h"), "p"),
    "escape_time": Port({"900": (3600, 12), "800": (3200, 10)}, _upload("c"), "count"),
    "gravity": Port({"1500": (6000, 20)}, _upload("x, y, z, mass"), "x, y, z"),
    "great_circle": Port(
        {"3_000_000": (30_000_000, 100)},
        "trips = {name: np.asarray(column) for name, column in trips.items()}",
        "km, long_share",
    ),
    "heat_plate": Port({"1200": (5000, 12)}, _upload("u"), "u"),
    "image_grade": Port(
        {"2000": (6000, 8), "3000": (9000, 9)}, _upload("picture"), "grey, graded, mid_tones"
    ),
    "likelihood_scan": Port(
        {"2_000_000": (20_000_000, 100)}, f"from cupy import exp, log\n{_upload('sample')}", "curve"
    ),
    "nearest_centre": Port({"40_000": (400_000, 4000)}, _upload("points, centres"), "label, centres"),
    "option_prices": Port(
        {"3_000_000": (30_000_000, 100)},
        f"from cupyx.scipy.special import ndtr\n{_upload('spot, strike, years')}",
        "call, put",
    ),
    "reaction_diffusion": Port({"400": (2000, 12)}, _upload("dish.u, dish.v"), "dish.u, dish.v"),
}


def versions(name: str, is_tiny: bool) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    """The cells of the workload and of its port. Each leaves a list of host arrays in `results`."""
    port = PORTS[name]
    (setup, _), (work, _) = read_cells(WORKLOADS / "fast" / f"{name}.py")
    for number, values in port.sizes.items():
        assert number in setup
        setup = setup.replace(number, str(values[is_tiny]))
    download = f"results = [np.asnumpy(np.asarray(result)) for result in [{port.results}]]"
    return (
        [(setup, False), (f"{work}results = [{port.results}]", True)],
        [(setup, False), (f"import cupy as np\n{port.upload}\n{work}{download}", True)],
    )
