"""CUDA source for a kernel.

The text depends on dtypes, on the number of axes left after coalescing and on which strides are zero or
one item. Lengths and other strides are arguments, so a new size reuses the compiled code.
"""

import functools
import struct
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from nbdispatch.backends.cupy import checks, formulas, geometry
from nbdispatch.backends.cupy.formulas import c_type, cast, working
from nbdispatch.costs import GPU_BLOCK, GPU_MOST_BLOCKS
from nbdispatch.program.ir import DType, Instruction, Kernel, Value
from nbdispatch.program.layout import stride_order

ENTRY = "nbdispatch_kernel"
OPTIONS = ("--fmad=false",)

_FRAME = """
struct Arguments {{{members}
}};
static_assert(sizeof(Arguments) == {nbytes}, "the host packs it otherwise");
extern "C" __global__ void {entry}(const Arguments given) {{
  typedef nd::u{bits} Index;
  typedef nd::i{bits} Offset;{names}
  bool bad = false;{body}{report}
}}
"""

_MAP = """
  const Index step = Index(gridDim.x) * {block};
  for (Index i = Index(blockIdx.x) * {block} + threadIdx.x; i < Index(size); i += step) {{
    {element}
    *({type}*)({address}) = {result};
  }}"""

_REDUCTION = """
  __shared__ {type} totals[{block}];
  const unsigned thread = threadIdx.x, lane = thread / gap % lanes;
  const Index i = Index(blockIdx.x) * ({block} / lanes) + thread / (gap * lanes) * gap + thread % gap;
  {outer}
  {type} total = {identity};
  const Index end = i < Index(size) ? terms : 0;
  for (Index j = blockIdx.y * lanes + lane; j < end; j += gridDim.y * lanes) {{
    {element}
    const {type} term = {term};
    total = {type}({reduction});
  }}
  for (unsigned half = lanes / 2; half > 0; half /= 2) {{
    totals[thread] = total;
    __syncthreads();
    if (lane < half) {{
      const {type} term = totals[thread + half * gap];
      total = {type}({reduction});
    }}
    __syncthreads();
  }}
  if (lane == 0 && i < Index(size)) {{{divide}
    *({out}*)({address} + Offset(blockIdx.y) * split_stride) = {result};
  }}"""


class CudaFunction(NamedTuple):
    """It takes one struct, which CuPy passes far sooner than many arguments.

    That holds the inputs, the output, a flag if the function checks values, and then `constants`.
    """

    body: str
    layout: struct.Struct
    """Of the struct. A scalar is packed as a number if it is in `NUMBER_FORMATS`, and else as its bytes."""
    constants: tuple[int, ...]
    grid: tuple[int, ...]


NUMBER_FORMATS: dict[DType, str] = {np.dtype("d"): "d", np.dtype("f"): "f4x", np.dtype(np.int64): "q"}


def _format(value: Value) -> str:
    return "Q" if value.shape else NUMBER_FORMATS.get(value.dtype, f"{max(value.dtype.itemsize, 8)}s")


@functools.cache
def prelude() -> str:
    return resources.files(__package__).joinpath("prelude.h").read_text()


class _CudaWriter:
    """Collects a function's parameters while its statements are written."""

    def __init__(self, kernel: Kernel, out: Value) -> None:
        self.kernel, self.checked = kernel, bool(checks.conditions(kernel)[1])
        arrays = {f"x{number}": value for number, value in enumerate(kernel.inputs) if value.shape}
        self.names, self.operands = [*arrays, "out"], [*arrays.values(), out]
        self.bits = 32 if geometry.is_narrow(kernel.shape, self.operands) else 64
        self.addresses = {name: name for name in self.names}
        self.constants = {"size": out.size}

    def constant(self, name: str, value: int) -> str:
        self.constants[name] = value
        return name

    def walk(self, index: str, order: Sequence[int]) -> list[str]:
        """Split a flat index into one for each axis, and add those to the operands' addresses."""
        lines, rest, axes = [], index, geometry.coalesce(self.kernel.shape, order, self.operands)
        for number, axis in reversed(list(enumerate(axes))):
            position = f"{index}{number}"
            if number:
                length = f"Index({self.constant(f'length_{position}', axis.length)})"
                lines.append(f"const Index above_{position} = {rest} / {length};")
                lines.append(f"const Offset {position} = {rest} - above_{position} * {length};")
                rest = f"above_{position}"
            else:
                lines.append(f"const Offset {position} = {rest};")
            for name, operand, stride in zip(self.names, self.operands, axis.strides, strict=True):
                if stride == operand.dtype.itemsize:
                    self.addresses[name] += f" + {position} * {stride}"
                elif stride:
                    self.addresses[name] += f" + {position} * {self.constant(f'{name}_{position}', stride)}"
        return lines

    def compute(self, instructions: Sequence[Instruction]) -> list[str]:
        lines = []
        for number, value in enumerate(self.kernel.inputs):
            # A view can put any byte in a bool array, and NumPy reads all but zero as true.
            stored = "nd::u8" if value.dtype.kind == "b" else c_type(value.dtype)
            text = f"*(const {stored}*)({self.addresses[f'x{number}']})" if value.shape else f"x{number}"
            lines.append(f"const {c_type(value.dtype)} v{number} = {text};")
        for number, instruction in enumerate(instructions, len(self.kernel.inputs)):
            lines.append(
                f"const {c_type(instruction.result.dtype)} v{number} = {self._expression(instruction)};"
            )
        return lines

    def value(self, number: int, dtype: DType) -> str:
        return cast(f"v{number}", self.kernel.value(number).dtype, dtype)

    def _expression(self, instruction: Instruction) -> str:
        dtypes, result = instruction.dtypes, instruction.result.dtype
        args = [self.value(number, dtype) for number, dtype in zip(instruction.args, dtypes, strict=True)]
        if instruction.ufunc is None:
            return "({} ? {} : {})".format(*args) if len(args) == 3 else args[0]
        args = [cast(arg, dtype, working(dtype)) for arg, dtype in zip(args, dtypes, strict=True)]
        text = formulas.apply(instruction.ufunc, args, dtypes)
        return cast(f"{c_type(working(result))}({text})", working(result), result)

    def finish(self, body: str, grid: tuple[int, ...]) -> CudaFunction:
        inputs = self.kernel.inputs
        types = {f"x{n}": "char*" if value.shape else c_type(value.dtype) for n, value in enumerate(inputs)}
        types |= {"out": "char*", "failed": "int*"} if self.checked else {"out": "char*"}
        formats = [*map(_format, inputs), "Q" * (1 + self.checked), "q" * len(self.constants)]
        layout = struct.Struct("=" + "".join(formats))
        members = types | dict.fromkeys(self.constants, "nd::i64")
        text = _FRAME.format(
            entry=ENTRY,
            members="".join(f"\n  alignas(8) {kind} {name};" for name, kind in members.items()),
            nbytes=layout.size,
            bits=self.bits,
            names="".join(
                f"\n  const {'auto' if name in types else 'Offset'} {name} = given.{name};"
                for name in members
            ),
            body=body,
            report="\n  if (bad) *failed = 1;" if self.checked else "",
        )
        return CudaFunction(text, layout, tuple(self.constants.values()), grid)


def map_code(kernel: Kernel, out: Value) -> CudaFunction:
    """An elementwise kernel that stores in an array laid out as `out`."""
    writer = _CudaWriter(kernel, out)
    lines = writer.walk("i", stride_order(out))
    body = _MAP.format(
        block=GPU_BLOCK,
        element="\n    ".join(lines + writer.compute(kernel.instructions)),
        type=c_type(out.dtype),
        address=writer.addresses["out"],
        result=writer.value(len(kernel.inputs) + len(kernel.instructions) - 1, out.dtype),
    )
    return writer.finish(body, (min(geometry.blocks_for(out.size), GPU_MOST_BLOCKS),))


def reduction_code(kernel: Kernel, out: Value, team: geometry.Team, divisor: int | None) -> CudaFunction:
    """A reduction with its producer. `out` keeps the reduced axes, and each split stores one such array."""
    root, axes, order = kernel.root, kernel.axes, geometry.read_order(kernel)
    assert root.ufunc
    ufunc, dtype = root.ufunc, working(root.dtypes[0])
    writer = _CudaWriter(kernel, out)
    terms = kernel.domain.size // out.size
    writer.constants.update(terms=terms, lanes=team.lanes, gap=team.gap, split_stride=out.nbytes)
    outer = writer.walk("i", [axis for axis in order if axis not in axes])
    inner = writer.walk("j", [axis for axis in order if axis in axes])
    divide = ""
    if divisor is not None:
        wide, count = np.promote_types(dtype, np.float64), writer.constant("divisor", divisor)
        quotient = f"{cast('total', dtype, wide)} / {cast(count, np.dtype(np.int64), wide)}"
        divide = f"\n    total = {cast(quotient, wide, dtype)};"
    body = _REDUCTION.format(
        block=GPU_BLOCK,
        type=c_type(dtype),
        outer="\n  ".join(outer),
        identity=formulas.identity(ufunc, dtype),
        element="\n    ".join(inner + writer.compute(kernel.body)),
        term=cast(writer.value(root.args[0], root.dtypes[0]), root.dtypes[0], dtype),
        reduction=formulas.apply(ufunc, ["total", "term"], (dtype, dtype)),
        divide=divide,
        out=c_type(out.dtype),
        address=writer.addresses["out"],
        result=cast("total", dtype, out.dtype),
    )
    return writer.finish(body, (geometry.blocks_for(out.size * team.lanes), team.splits))
