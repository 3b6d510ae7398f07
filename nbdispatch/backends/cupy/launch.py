"""A kernel's launches on a GPU: its own, and those that finish a reduction or store through a temporary."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.cupy import checks, codegen, geometry
from nbdispatch.backends.cupy.context import DeviceContext
from nbdispatch.backends.cupy.formulas import working
from nbdispatch.backends.device import Buffer, Device, KernelLaunch
from nbdispatch.ops.loops import Loop
from nbdispatch.ops.registry import registry
from nbdispatch.program.builder import KernelBuilder
from nbdispatch.program.ir import Kernel, Value
from nbdispatch.program.layout import broadcast_strides, dense, stride_order
from nbdispatch.reasons import Refusal


def copy_kernel(value: Value, result: Value, target: Value | None = None) -> Kernel:
    """Casts and broadcasts one array, which may have no axes."""
    builder = KernelBuilder([value if value.shape else Value(value.dtype, (1,), (0,))])
    builder.apply(registry["astype"], Loop(None, (result.dtype,), result.dtype), [0], result=result)
    return builder.finish(target)


def _with_kept_axes(kernel: Kernel) -> Value:
    """A reduction's result, seen with an axis of length 1 for each that was reduced."""
    result = kernel.root.result
    if len(result.shape) == len(kernel.shape):
        return result
    shape, strides = list(result.shape), list(result.strides)
    for axis in kernel.axes:
        shape.insert(axis, 1)
        strides.insert(axis, 0)
    return Value(result.dtype, tuple(shape), tuple(strides))


def _reductions(kernel: Kernel) -> list[codegen.CudaFunction]:
    """The reduction, and if it is split, a second that joins its partial results."""
    root, out, team = kernel.root, _with_kept_axes(kernel), geometry.choose_team(kernel, may_split=True)
    divisor = kernel.domain.size // out.size if root.op.name == "mean" else None
    if team.splits == 1:
        return [codegen.reduction_code(kernel, out, team, divisor)]
    # Each split lies as the result does, so the second launch can treat both as flat.
    dtype = working(root.dtypes[0])
    builder = KernelBuilder([dense(dtype, (team.splits, out.size), (0, 1))])
    builder.reduce(root.op, Loop(root.ufunc, (dtype,), out.dtype), [0], keepdims=True)
    join = builder.finish()
    return [
        codegen.reduction_code(kernel, dense(dtype, out.shape, stride_order(out)), team, divisor=None),
        codegen.reduction_code(join, join.root.result, geometry.choose_team(join, may_split=False), divisor),
    ]


class GpuLaunch(KernelLaunch):
    """`source` is the CUDA text of the first launch that it makes."""

    def __init__(self, device: Device, context: DeviceContext, kernel: Kernel) -> None:
        checks.check_kernel(kernel)
        super().__init__(device, kernel)
        self._context = context
        self._on_host, self._on_device = checks.conditions(kernel)
        scalars = [(number, value.dtype) for number, value in enumerate(kernel.inputs) if not value.shape]
        self._converted = [(number, dtype) for number, dtype in scalars if dtype != np.float64]
        target = kernel.target
        self._fresh = kernel.root.result
        if target and not kernel.reduces:
            self._fresh = dense(target.dtype, target.shape, stride_order(target))
        self._nbytes = self._fresh.nbytes
        self._direct = bool(target) and not kernel.reduces and not self._on_device
        self._launch = self._to_new if not target else self._in_place if self._direct else self._by_way_of_new

    @property
    def source(self) -> str:
        return codegen.prelude() + (self._code_for_target() if self._direct else self._codes[0]).body

    def at(self, *operands: Any) -> Any:
        if self._on_host:
            checks.check_scalars(self._on_host, operands)
        members = list(operands)
        for number, dtype in self._converted:
            scalar = dtype.type(members[number])
            members[number] = scalar if dtype in codegen.NUMBER_FORMATS else scalar.tobytes()
        return self._context.run(self._launch, *members)

    def repeater(self) -> Callable[..., Any]:
        """For the usual kernels. Each Python call that it saves is a tenth of what CuPy spends on an op."""
        context, kernel, nbytes = self._context, self.kernel, self._nbytes
        is_usual = all(dtype in codegen.NUMBER_FORMATS for _, dtype in self._converted)
        if self._on_host or self._on_device or not is_usual or (kernel.target and kernel.reduces):
            return self.at
        codes = [self._code_for_target()] if self._direct else self._codes
        (pack, launch), *joins = map(context.repeated, codes)
        allocate, current, index = context.cupy.cuda.alloc, context.cupy.cuda.runtime.getDevice, context.index
        overlaps, partial_bytes = self._overlaps, self._partial_bytes

        def to_new(*inputs: Any) -> Any:
            if current() != index:
                return self.at(*inputs)
            result = allocate(nbytes)
            pack(*inputs, result.ptr)
            launch()
            return result

        def in_place(*operands: Any) -> Any:
            for number, low, high, in_step in overlaps:
                if low < (distance := operands[number] - operands[-1]) < high and (distance or not in_step):
                    return self.at(*operands)
            if current() != index:
                return self.at(*operands)
            pack(*operands)
            return launch()

        def reduce(*inputs: Any) -> Any:
            if current() != index:
                return self.at(*inputs)
            result = allocate(nbytes)
            out = allocate(partial_bytes) if joins else result
            pack(*inputs, out.ptr)
            launch()
            for pack_join, join in joins:
                pack_join(out.ptr, result.ptr)
                join()
            return self._finished(result)

        return reduce if kernel.reduces else in_place if self._direct else to_new

    def _to_new(self, *inputs: Any) -> Any:
        return self._finished(self._compute(inputs))

    def _finished(self, result: Buffer) -> Any:
        if self._fresh.shape:
            return result
        return self._context.read(result, np.empty((), self._fresh.dtype))[()]

    def _in_place(self, *operands: Any) -> None:
        """Unless one thread might store where another has yet to read."""
        target = operands[-1]
        for number, low, high, in_step in self._overlaps:
            if low < (distance := operands[number] - target) < high and (distance or not in_step):
                return self._by_way_of_new(*operands)
        return self._to_target(*operands)

    def _by_way_of_new(self, *operands: Any) -> None:
        result = self._compute(operands[:-1])
        self._store._to_target(result.ptr, operands[-1])

    def _compute(self, inputs: Sequence[Any]) -> Buffer:
        allocate, (first, *joins) = self._context.cupy.cuda.alloc, self._functions
        result = out = allocate(self._nbytes)
        if joins:
            out = allocate(self._partial_bytes)
        if self._on_device:
            flag = allocate(4)
            flag.memset_async(0, 4)
            first(*inputs, out.ptr, flag.ptr)
            if self._context.read(flag, np.empty((), np.int32)):
                raise Refusal(checks.reason_for(self._on_device))
        else:
            first(*inputs, out.ptr)
        for join in joins:
            join(out.ptr, result.ptr)
        return result

    @functools.cached_property
    def _overlaps(self) -> list[tuple[int, int, int, bool]]:
        """For each input array, between which distances it meets the target, and if it is walked alike."""
        target = self.kernel.domain
        start, end = geometry.extent(target)

        def walk(value: Value) -> tuple[int, ...]:
            return value.dtype.itemsize, *broadcast_strides(value, target.shape)

        arrays = [
            (n, value, geometry.extent(value)) for n, value in enumerate(self.kernel.inputs) if value.shape
        ]
        return [(n, start - high, end - low, walk(value) == walk(target)) for n, value, (low, high) in arrays]

    @functools.cached_property
    def _partial_bytes(self) -> int:
        """Of the results of a reduction's splits."""
        splits = self._codes[0].grid[-1] if self.kernel.reduces else 0
        return splits * self._fresh.size * working(self.kernel.root.dtypes[0]).itemsize

    def _code_for_target(self) -> codegen.CudaFunction:
        return codegen.map_code(self.kernel, self.kernel.domain)

    @functools.cached_property
    def _to_target(self) -> Callable[..., None]:
        return self._context.function(self._code_for_target())

    @functools.cached_property
    def _codes(self) -> list[codegen.CudaFunction]:
        kernel = self.kernel
        return _reductions(kernel) if kernel.reduces else [codegen.map_code(kernel, self._fresh)]

    @functools.cached_property
    def _functions(self) -> list[Callable[..., None]]:
        return list(map(self._context.function, self._codes))

    @functools.cached_property
    def _store(self) -> "GpuLaunch":
        target = self.kernel.target
        assert target
        return GpuLaunch(self.device, self._context, copy_kernel(self._fresh, target, target))
