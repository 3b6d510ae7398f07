"""A kernel as a program, which is how a plugin sees a site."""

from typing import Any

from nbdispatch.ops.op import Kind
from nbdispatch.program.ir import DType, Instruction, Kernel, Place, Value
from nbdispatch.program.listing import Listing, Ref, Spelling, Statement


def function_name(instruction: Instruction) -> str:
    """`x ** 2` is done by `square`."""
    op, ufunc = instruction.op, instruction.ufunc
    return ufunc.__name__ if ufunc and op.name in ("power", "clip") else op.name


def computing(kernel: Kernel) -> list[Instruction]:
    """Its instructions without the closing store."""
    return [instruction for instruction in kernel.instructions if instruction.op.name != "setitem"]


def lifted(kernel: Kernel) -> Listing:
    """Each cast is an `astype`, so that whoever runs it needs none of NumPy's rules of promotion."""
    listing = Listing(types=[Value(value.dtype, value.shape) for value in kernel.inputs])
    listing.inputs = {f"x{number}": Ref(number) for number in range(len(kernel.inputs))}
    refs = list(listing.inputs.values())

    def emit(op: str, args: tuple[Any, ...], kwargs: dict[str, Any], like: Value, place: Place) -> Ref:
        listing.types.append(Value(like.dtype, like.shape))
        how, result = Spelling.METHOD if op == "astype" else Spelling.FUNCTION, Ref(len(listing.types) - 1)
        listing.statements.append(Statement(op, how, args, kwargs, result, place))
        return result

    def cast(ref: Ref, dtype: DType, place: Place) -> Ref:
        return emit("astype", (ref, dtype), {}, Value(dtype, listing.types[ref.number].shape), place)

    for instruction in computing(kernel):
        place, args = instruction.place, [refs[number] for number in instruction.args]
        if instruction.op.name == "astype":
            refs.append(cast(args[0], instruction.result.dtype, place))
            continue
        operands = tuple(
            ref if listing.types[ref.number].dtype == dtype else cast(ref, dtype, place)
            for ref, dtype in zip(args, instruction.dtypes, strict=False)
        )
        attrs: dict[str, Any] = dict(instruction.attrs) if instruction.op.kind is Kind.REDUCTION else {}
        refs.append(emit(function_name(instruction), operands, attrs, instruction.result, place))
    listing.returns = refs[-1]
    return listing
