"""A kernel's launches on a GPU: its own, and those that finish a reduction or store through a temporary."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.cupy import checks, codegen, geometry
from nbdispatch.backends.cupy.context import Context
from nbdispatch.backends.cupy.formulas import working
from nbdispatch.backends.device import DeviceArray
from nbdispatch.costs import GPU_BLOCK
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


class GpuLaunch:
    """Call it as a `Launch`. `source` is the CUDA text of the first launch that it makes."""

    def __init__(self, context: Context, kernel: Kernel) -> None:
        checks.check_kernel(kernel)
        self._context, self._kernel = context, kernel
        conditions = checks.conditions(kernel)
        self._on_host = [condition for condition in conditions if checks.is_on_host(kernel, condition)]
        self._on_device = [condition for condition in conditions if condition not in self._on_host]
        self._scalars = [(n, value.dtype.type) for n, value in enumerate(kernel.inputs) if not value.shape]
        target = kernel.target
        self._fresh = kernel.root.result
        if target and not kernel.reduces:
            self._fresh = dense(target.dtype, target.shape, stride_order(target))
        self._direct = bool(target) and not kernel.reduces and not self._on_device

    @property
    def source(self) -> str:
        code = (
            self._reductions[0]
            if self._kernel.reduces
            else self._to_target
            if self._direct
            else self._to_fresh
        )
        return codegen.prelude() + code.body

    def __call__(self, *operands: Any) -> Any:
        checks.check_errstate()
        checks.check_scalars(self._on_host, operands)
        inputs = list(operands)
        target = inputs.pop() if self._kernel.target else None
        for number, convert in self._scalars:
            inputs[number] = convert(inputs[number])
        return self._context.run(self._launch, inputs, target)

    def _launch(self, inputs: list[Any], target: DeviceArray | None) -> Any:
        if self._direct and not self._overlaps(inputs, target):
            self._start(self._to_target, *inputs, target)
            return target
        result = self._context.empty(self._fresh)
        flag = [self._context.cupy.zeros(1, np.int32)] if self._on_device else []
        if self._kernel.reduces:
            self._reduce(inputs, result, flag)
        else:
            self._start(self._to_fresh, *inputs, result, *flag)
        if flag and flag[0].get()[0]:
            raise Refusal(checks.reason_for(self._on_device))
        if target is not None:
            return self._store(result, target)
        return result if self._fresh.shape else result.get()[()]

    def _start(self, code: codegen.CudaFunction, *operands: Any) -> None:
        self._context.compiled(code.body)(code.grid, (GPU_BLOCK,), operands + code.constants)

    def _reduce(self, inputs: list[Any], result: DeviceArray, flag: list[DeviceArray]) -> None:
        if len(self._reductions) == 1:
            self._start(self._reductions[0], *inputs, result, *flag)
            return
        first, second = self._reductions
        itemsize = working(self._kernel.root.dtypes[0]).itemsize
        partials = self._context.cupy.empty(first.grid[1] * self._fresh.size * itemsize, np.uint8)
        self._start(first, *inputs, partials, *flag)
        self._start(second, partials, result)

    def _overlaps(self, inputs: Sequence[Any], target: Any) -> bool:
        """Whether one thread might store where another has yet to read."""
        address = target.data.ptr
        for number, low, high, in_step in self._hazards:
            distance = inputs[number].data.ptr - address
            if low < distance < high and not (in_step and distance == 0):
                return True
        return False

    @functools.cached_property
    def _hazards(self) -> list[tuple[int, int, int, bool]]:
        """For each array: between which distances it meets the target, and whether it is walked alike."""
        target = self._kernel.domain
        start, end = geometry.extent(target)
        hazards = []
        for number, value in enumerate(self._kernel.inputs):
            if value.shape:
                own_start, own_end = geometry.extent(value)
                alike = broadcast_strides(value, target.shape) == broadcast_strides(target, target.shape)
                in_step = alike and value.dtype.itemsize == target.dtype.itemsize
                hazards.append((number, start - own_end, end - own_start, in_step))
        return hazards

    @functools.cached_property
    def _to_target(self) -> codegen.CudaFunction:
        return codegen.map_code(self._kernel, self._kernel.domain, checked=False)

    @functools.cached_property
    def _to_fresh(self) -> codegen.CudaFunction:
        return codegen.map_code(self._kernel, self._fresh, checked=bool(self._on_device))

    @functools.cached_property
    def _store(self) -> Callable[..., Any]:
        assert self._kernel.target
        return GpuLaunch(self._context, copy_kernel(self._fresh, self._kernel.target, self._kernel.target))

    @functools.cached_property
    def _reductions(self) -> list[codegen.CudaFunction]:
        kernel, root, checked = self._kernel, self._kernel.root, bool(self._on_device)
        out, team = _with_kept_axes(kernel), codegen.team_for(kernel, may_split=True)
        divisor = codegen.term_count(kernel) if root.op.name == "mean" else None
        if team.splits == 1:
            return [codegen.reduction_code(kernel, out, team, divisor=divisor, checked=checked)]
        # Each split lies as the result does, so the second launch can treat both as flat.
        dtype = working(root.dtypes[0])
        partial = dense(dtype, out.shape, stride_order(out))
        builder = KernelBuilder([dense(dtype, (team.splits, out.size), (0, 1))])
        builder.reduce(root.op, Loop(root.ufunc, (dtype,), out.dtype), [0], keepdims=True)
        join = builder.finish()
        joiners = codegen.team_for(join, may_split=False)
        return [
            codegen.reduction_code(kernel, partial, team, divisor=None, checked=checked),
            codegen.reduction_code(join, join.root.result, joiners, divisor=divisor, checked=False),
        ]
