"""A kernel's launches on a GPU: its own, and those that finish a reduction or store through a temporary."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdispatch.backends.cupy import checks, codegen, geometry
from nbdispatch.backends.cupy.context import DeviceContext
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


class GpuLaunch:
    """Call it as a `Launch`. `source` is the CUDA text of the first launch that it makes."""

    def __init__(self, context: DeviceContext, kernel: Kernel) -> None:
        checks.check_kernel(kernel)
        self._context, self._kernel = context, kernel
        self._on_host, self._on_device = checks.conditions(kernel)
        self._scalars = [(n, value.dtype.type) for n, value in enumerate(kernel.inputs) if not value.shape]
        target = kernel.target
        self._fresh = kernel.root.result
        if target and not kernel.reduces:
            self._fresh = dense(target.dtype, target.shape, stride_order(target))
        self._direct = bool(target) and not kernel.reduces and not self._on_device

    @property
    def source(self) -> str:
        return codegen.prelude() + (self._to_target if self._direct else self._to_fresh[0]).body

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
        first, *joins = self._to_fresh
        if joins:
            itemsize = working(self._kernel.root.dtypes[0]).itemsize
            partials = self._context.cupy.empty(first.grid[1] * self._fresh.size * itemsize, np.uint8)
            self._start(first, *inputs, partials, *flag)
            self._start(joins[0], partials, result)
        else:
            self._start(first, *inputs, result, *flag)
        if flag and flag[0].get()[0]:
            raise Refusal(checks.reason_for(self._on_device))
        if target is not None:
            return self._store(result, target)
        return result if self._fresh.shape else result.get()[()]

    def _start(self, code: codegen.CudaFunction, *operands: Any) -> None:
        self._context.compiled(code.body)(code.grid, (GPU_BLOCK,), operands + code.constants)

    def _overlaps(self, inputs: Sequence[Any], target: Any) -> bool:
        """Whether one thread might store where another has yet to read."""
        return any(
            self._context.cupy.may_share_memory(inputs[number], target)
            and not (in_step and inputs[number].data.ptr == target.data.ptr)
            for number, in_step in self._in_step.items()
        )

    @functools.cached_property
    def _in_step(self) -> dict[int, bool]:
        """For each array among the inputs, whether it is walked as the target is."""
        target = self._kernel.domain

        def walk(value: Value) -> tuple[int, ...]:
            return value.dtype.itemsize, *broadcast_strides(value, target.shape)

        return {n: walk(value) == walk(target) for n, value in enumerate(self._kernel.inputs) if value.shape}

    @functools.cached_property
    def _to_target(self) -> codegen.CudaFunction:
        return codegen.map_code(self._kernel, self._kernel.domain)

    @functools.cached_property
    def _to_fresh(self) -> list[codegen.CudaFunction]:
        kernel = self._kernel
        return _reductions(kernel) if kernel.reduces else [codegen.map_code(kernel, self._fresh)]

    @functools.cached_property
    def _store(self) -> "GpuLaunch":
        target = self._kernel.target
        assert target
        return GpuLaunch(self._context, copy_kernel(self._fresh, target, target))
