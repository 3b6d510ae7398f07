"""Random NumPy statements, as source text, over dtypes, shapes, layouts and sizes."""

import random
import textwrap

import numpy as np

FLOATS = ["float64"] * 4 + ["float32"] * 3 + ["complex128", "complex64", "float16"]
INTEGERS = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "int64",
    "uint64",
    "longlong",
]
# On both sides of the size at which NumPy reuses temporaries, of a block, and of its buffers.
SHAPES = [
    (1,), (7,), (129,), (1025,), (8200,), (33_001,), (70_003,), (5, 3), (41, 41), (1, 300), (300, 1),
    (3, 9001), (9001, 4), (190, 181), (129, 300), (6, 5, 4), (33, 1, 1100), (31, 35, 37), (3, 4, 1, 2900),
]  # fmt: skip
SCALARS = [
    "2", "1", "0", "-1", "3", "300", "0.5", "2.0", "-1.5", "1e-40", "1e300", "-0.0", "True", "1.5j", "np.inf",
    "np.nan", "2**62", "np.float32(0.3)", "np.float64(0.5)", "np.int8(2)", "np.uint64(3)", "np.True_",
    "np.complex128(0.3 + 0.7j)", "np.array(2.0)",
]  # fmt: skip
ARITHMETIC = ["+", "-", "*"] * 5 + ["/", "/", "**", "**", "//", "%"]
OPERATORS = [*ARITHMETIC, "<", ">=", "==", "!=", "&", "|", "^", "<<", ">>"]
UFUNCS = sorted(
    {
        f.__name__: f.nin
        for f in vars(np).values()
        if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature
    }.items()
)
# These show the sign of a NaN or pick a zero, both of which vary in NumPy itself.
UFUNCS = [(name, nin) for name, nin in UFUNCS if name not in ("fmax", "fmin", "copysign", "signbit")]
REDUCTIONS = ["sum", "sum", "mean", "min", "max", "any", "all"]


def values(rng, shape, dtype, wild):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.6
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(
            *((limits.min, limits.max) if wild else (1, 9)), shape, dtype, endpoint=True
        ).view(dtype)
    data = rng.uniform(-3 if wild else 0.1, 3, (2, *shape))
    if wild:
        odd = rng.random(data.shape) < 0.01
        data[odd] = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 6e4, 1e-7], odd.sum())
    array = np.empty(shape, dtype)
    array.real = data[0]
    if dtype.kind == "c":
        array.imag = data[1]
    return array


def repeated(source, turns=6):
    return f"for turn in range({turns}):\n{textwrap.indent(source, '    ')}"


class Program:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.shape = self.random.choice(SHAPES)
        pools = self.random.choice([FLOATS, FLOATS, INTEGERS, FLOATS + INTEGERS])
        self.dtypes = self.random.choices(pools, k=self.random.choice([1, 1, 2, 3]))
        self.wild = self.random.random() < 0.4
        self.arrays = {name: self.layout() for name in "abcd"}
        self.source = "\n".join(self.statement(f"r{number}") for number in range(3))

    def layout(self):
        """The dtype, the shape of the memory, and how to view that."""
        choose, ndim = self.random, len(self.shape)
        order = choose.choice([range(ndim)] * 3 + [range(ndim)[::-1], choose.sample(range(ndim), ndim)])
        steps = [choose.choice([1, 1, 2, -1]) for _ in order] if choose.random() < 0.3 else [1] * ndim
        margin = choose.choice([0, 0, 0, 2])
        memory = tuple(self.shape[axis] * abs(step) + margin for axis, step in zip(order, steps, strict=True))
        return choose.choice(self.dtypes), memory, steps, list(order)

    def names(self):
        rng, names = np.random.default_rng(self.seed), {}
        for name, (dtype, memory, steps, order) in self.arrays.items():
            names[f"{name}_memory"] = array = values(rng, memory, dtype, self.wild)
            array = array[tuple(slice(None, None, step) for step in steps)]
            names[name] = array[tuple(slice(self.shape[axis]) for axis in order)].transpose(np.argsort(order))
        return names

    def leaf(self):
        name, kind = self.random.choice("abcd"), self.random.random()
        if kind < 0.8:
            return name
        index = ", ".join(self.random.choice([":", ":", ":1", "::-1"]) for _ in self.shape)
        return self.random.choice([f"{name}[{index}]", f"{name}[0]", f"{name}.copy()", f"{name}.copy('K')"])

    def operand(self, depth):
        return self.random.choice(SCALARS) if self.random.random() < 0.3 else self.expression(depth)

    def expression(self, depth):
        choose, kind = self.random, self.random.random()
        if depth == 0 or kind < 0.1:
            return self.leaf()
        first, second = self.expression(depth - 1), self.operand(depth - 1)
        if kind < 0.15:
            return f"(({first}) {choose.choice(ARITHMETIC)} (({first}) * ({second})))"
        if kind < 0.6:
            pair = choose.sample([first, second], 2)
            operator = choose.choice(ARITHMETIC if choose.random() < 0.8 else OPERATORS)
            return f"(({pair[0]}) {operator} ({pair[1]}))"
        if kind < 0.8:
            name, nin = choose.choice(UFUNCS)
            return f"np.{name}({', '.join([first, second][:nin])})"
        return choose.choice(
            [
                f"(-{first})",
                f"abs({first})",
                f"np.where({self.leaf()} > 1, {first}, {second})",
                f"np.where({first}, {second}, {self.operand(0)})",
                f"np.clip({first}, {second}, {self.operand(0)})",
                f"{first}.clip({choose.choice(['min', 'max'])}={second})",
                f"{first}.astype('{choose.choice(FLOATS + INTEGERS)}')",
            ]
        )

    def statement(self, result):
        choose, kind = self.random, self.random.random()
        value, target = self.expression(choose.choice([1, 2, 2, 3])), choose.choice("abcd")
        if kind < 0.35:
            return f"{result} = {value}"
        if kind < 0.7:
            ndim, name = len(self.shape), choose.choice(REDUCTIONS)
            axes = choose.choice([None, -1, 0, tuple(choose.sample(range(ndim), choose.randint(1, ndim)))])
            arguments = choose.choice(["", f"axis={axes}", f"{axes}, keepdims=True"])
            call = choose.choice([f"{value}.{name}({arguments})", f"np.{name}({value}, {arguments})"])
            return f"{result} = {call}"
        operator = choose.choice(ARITHMETIC)
        if operator == "**" and set(self.dtypes) & set(INTEGERS):
            operator = "*"  # after an error half way, NumPy itself may leave garbage in the target
        return choose.choice(
            [
                f"{target}[...] = {value}",
                f"{target} {operator}= {value}",
                f"{target}[1:] {operator}= {target}[:-1] * 2",
                f"{target}[:-1] {operator}= {target}[1:]",
                f"{target}[::-1] = {value}",
                f"np.multiply({value}, {self.operand(0)}, out={target})",
            ]
        )


class Resized(Program):
    """The same statements in a loop, over arrays whose lengths and strides change at every turn."""

    def __init__(self, seed):
        super().__init__(seed)
        lines = ["whole, results = (a, b, c, d), []", f"for index, copies in {self.turns()}:"]
        lines += ["    a, b, c, d = [x[index].copy() if copies else x[index] for x in whole]"]
        lines += ["    r0 = r1 = r2 = None", *(f"    {line}" for line in self.source.splitlines())]
        self.source = "\n".join([*lines, "    results.append((a, b, c, d, r0, r1, r2))"])

    def turns(self):
        def part(length):
            stop = self.random.choice([length, self.random.randint(1, length), max(1, length - 1)])
            return slice(None, stop, self.random.choice([None] * 5 + [2]))

        return [(tuple(map(part, self.shape)), self.random.random() < 0.4) for _ in range(5)]


class Stencil(Program):
    """Float arithmetic on shifted views, often stored into an array that it reads."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.shape = self.random.choice(
            [
                (31,),
                (32,),
                (77,),
                (1030,),
                (150_001,),
                (40, 33),
                (9, 70),
                (500, 300),
                (60, 2100),
                (130, 30, 40),
            ]
        )
        self.dtypes, self.wild = [self.random.choice(["float64", "float32"])], self.random.random() < 0.2
        self.source = "\n".join(self.statement(f"r{number}") for number in range(3))

    def names(self):
        rng, memory = np.random.default_rng(self.seed), tuple(length + 4 for length in self.shape)
        return {name: values(rng, memory, self.dtypes[0], self.wild) for name in "ab"}

    def view(self, broadcasts=False):
        def part(length):
            start = self.random.randint(0, 4)
            return f"{start}:{start + (1 if broadcasts and self.random.random() < 0.5 else length)}"

        return f"{self.random.choice('aab')}[{', '.join(map(part, self.shape))}]"

    def expression(self, depth):
        choose, kind = self.random, self.random.random()
        if depth == 0:
            return self.view()
        first = self.expression(depth - 1)
        if kind < 0.2:
            return choose.choice(["(-{})", "abs({})", "np.sqrt(abs({}))", "({} ** 2)"]).format(first)
        others = [
            self.expression(choose.randrange(depth)),
            self.view(True),
            choose.choice(["2", "0.3", "-1e-3"]),
        ]
        return "({} {operator} {})".format(
            *choose.sample([first, choose.choice(others)], 2), operator=choose.choice("++--**/")
        )

    def statement(self, result):
        value, choose = self.expression(self.random.randint(1, 4)), self.random
        return choose.choice(
            [
                f"{result} = {value}",
                f"{result} = {value}.{choose.choice(['sum', 'max'])}(axis={choose.choice([None, 0, -1])})",
                f"{self.view()} = {value}",
                f"{self.view()} {choose.choice('+-*')}= {value}",
            ]
        )
