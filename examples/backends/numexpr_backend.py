"""A backend that gives each site to numexpr as one expression. It agrees with NumPy only to rounding.

Run `%run numexpr_backend.py` in a notebook, and then use `%%dispatch numexpr`.
"""

import numexpr

import nbdispatch as nd

INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
INFIX |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
FUNCTIONS = ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "arctan"]
FORMS = {op: f"({{}} {symbol} {{}})" for op, symbol in INFIX.items()} | {op: op + "({})" for op in FUNCTIONS}
FORMS |= {"negative": "(-{})", "absolute": "abs({})", "square": "({} ** 2)", "where": "where({}, {}, {})"}


class Numexpr(nd.Backend):
    def compile(self, program):
        texts = dict(zip(program.arguments, program.inputs, strict=True))
        for step in program.instructions:
            # Integers and booleans have other rules in numexpr, so only a condition may be one.
            operands = step.args[step.op == "where" :]
            if step.op not in FORMS or any(program.type_of(x).dtype.char not in "fd" for x in operands):
                return NotImplemented
            texts[step.result] = expression = FORMS[step.op].format(*map(texts.get, step.args))
        return lambda *arrays: numexpr.evaluate(expression, dict(zip(program.inputs, arrays, strict=True)))


nd.add_backend("numexpr", Numexpr)
