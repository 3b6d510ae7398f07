"""A backend that runs each site in PyTorch. It agrees with NumPy only to rounding.

Run `%run torch_backend.py` in a notebook, and then use `%%dispatch torch`. It uses a Mac's GPU or a CUDA
device where PyTorch has one, and else the CPU. Each site's arrays are copied there and back.
"""

import warnings

import numpy as np
import torch

import nbdispatch as nd

DEVICE = "mps" if torch.backends.mps.is_available() else "cuda" if torch.cuda.is_available() else "cpu"
FLOATS = {np.dtype("float32"): torch.float32}
if DEVICE != "mps":  # which has no float64
    FLOATS[np.dtype("float64")] = torch.float64

SAME_NAME = """
    absolute add cos cosh divide exp expm1 greater greater_equal less less_equal log log1p maximum minimum
    multiply negative sin sinh sqrt square subtract tan tanh where
"""
FUNCTIONS = {op: getattr(torch, op) for op in SAME_NAME.split()}
FUNCTIONS |= {"power": torch.pow, "astype": lambda x, dtype: x.to(FLOATS[dtype])}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


def to_device(array):
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array).to(DEVICE)


class Torch(nd.Backend):
    def compile(self, program):
        for step in program.instructions:
            floats = [step.result] if step.op == "astype" else step.args[step.op == "where" :]
            is_known = step.op in FUNCTIONS or (step.op in REDUCTIONS and step.kwargs["axis"])
            if not is_known or any(program.type_of(value).dtype not in FLOATS for value in floats):
                return NotImplemented

        def run(*arrays):
            values = dict(zip(program.arguments, map(to_device, arrays), strict=True))
            for step in program.instructions:
                args = [values.get(arg, arg) for arg in step.args]
                if step.op in REDUCTIONS:
                    result = REDUCTIONS[step.op](*args, step.kwargs["axis"], step.kwargs["keepdims"])
                else:
                    result = FUNCTIONS[step.op](*args)
                values[step.result] = result
            return result.cpu().numpy()

        return run


nd.add_backend("torch", Torch)
