"""Every op's row by name, the lists that follow from the rows, and NumPy's names that are no ops."""

from collections.abc import Mapping
from typing import TypeVar

from nbdispatch.ops.functions import FUNCTIONS
from nbdispatch.ops.op import Facts
from nbdispatch.ops.ufuncs import NUMPY, SPECIAL

T = TypeVar("T")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def by_name(rows: Mapping[str, T], prefix: str = "") -> dict[str, T]:
    """For a table whose keys may each hold several names."""
    return {prefix + name: row for names, row in rows.items() for name in names.split()}


UFUNCS = by_name(NUMPY) | by_name(SPECIAL, "special.")
FACTS = UFUNCS | {name: row for rows in FUNCTIONS.values() for name, row in by_name(rows).items()}
KINDS = {kind: frozenset(by_name(rows)) for kind, rows in FUNCTIONS.items()}
OPERATORS = {name: row.operator for name, row in FACTS.items() if row.operator}

_PLAIN, _AT, _UNREVIEWED = Facts(), Facts(writes_first=True), Facts(fusable=False)


def facts_of(name: str) -> Facts:
    """For any name, also one that has no row."""
    default = _AT if name.endswith(".at") else _UNREVIEWED if name.startswith("special.") else _PLAIN
    return FACTS.get(name, default)


ALIASES = {
    "amax": "max",
    "amin": "min",
    "around": "round",
    "concat": "concatenate",
    "conj": "conjugate",
    "permute_dims": "transpose",
}

QUERIES = words("can_cast common_type iscomplexobj isrealobj ndim result_type shape size")
"""These read an array's dtype or shape, and none of its values."""

# These compute nothing: they ask about an array, print it or configure NumPy.
NOT_OPS = QUERIES | words("""
    array2string array_repr array_str base_repr binary_repr broadcast_shapes byteswap datetime_data dump dumps
    format_float_positional format_float_scientific from_dlpack frombuffer frompyfunc get_include
    get_printoptions getbufsize geterr geterrcall getfield info isdtype isfortran isscalar issubdtype iterable
    may_share_memory min_scalar_type mintypecode nested_iters printoptions promote_types random.default_rng
    random.get_state random.seed random.set_state random.spawn resize set_printoptions setbufsize seterr
    seterrcall setfield setflags shares_memory show_config show_runtime test to_device typename
""")
