"""Every reason that the stats and the summary can give, in one table. A reason's code is its name here."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary


class ReasonKind(Enum):
    CHOICE = auto()  # the backend was the right place: `--strict` lets it pass, and summaries do not list it
    FALLBACK = auto()  # the policy's backend could not run the op
    COPY = auto()  # why data went to a device, or came back
    NOTE = auto()  # a sentence for the summary, which belongs to no op
    LINE_NOTE = auto()  # the same, but the name of its line begins the sentence
    VERDICT = auto()  # of `--verify`
    ALARM = auto()  # shown even under `--quiet`

    def __call__(self, text: str, advice: str = "", numpy_only: bool = False) -> "Reason":
        return Reason(self, text, advice, numpy_only)


@dataclass(eq=False)
class Reason:
    """Compared by identity. One for an op holds no values or shapes, so that the stats stay bounded."""

    kind: ReasonKind
    text: str
    advice: str = ""
    numpy_only: bool = False
    """Whether an op that is no kernel for this reason goes straight to NumPy."""
    code: str = ""
    row: "Reason" = field(init=False, repr=False)
    """The table's own, where this has its blanks filled."""

    def __call__(self, *details: object) -> "Reason":
        """With the blanks of its text filled. A detail of "{}" leaves one open."""
        return self._worded(self.text.format(*details))

    def _worded(self, text: str) -> "Reason":
        if (reason := _filled.get((self.code, text))) is None:
            reason = _filled[self.code, text] = replace(self, text=text)
            reason.row = self.row
        return reason

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        """A refusal can come back from another process."""
        return _unpickled, (self.code, self.text)

    @property
    def is_fallback(self) -> bool:
        return self.kind is ReasonKind.FALLBACK


class Refusal(Exception):
    """A backend leaves this work to the policy's next one, and has written nothing."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


_filled: WeakValueDictionary[tuple[str, str], Reason] = WeakValueDictionary()
CHOICE, FALLBACK, COPY, NOTE, LINE_NOTE, VERDICT, ALARM = ReasonKind

# What a policy or the user chose
RULE = CHOICE("{}", numpy_only=True)
NO_RULE = CHOICE("no rule of the policy applies", numpy_only=True)
PINNED = CHOICE("the op is pinned", numpy_only=True)
ASKED_FOR = CHOICE("the call asks for this backend", numpy_only=True)
IMPLEMENTED = CHOICE("the op has an implementation for this backend")
OWN_ARRAY = CHOICE("an operand is its array")

HOT_LOOP = CHOICE("the loop of {} is hot")

# Work for which NumPy is the right place
SMALL = CHOICE(
    "the arrays are under the minimum size",
    "Stack the small arrays into a large one, and compute on that once.",
)
NOT_WORTH_PLANNING = CHOICE("too little work to pay for planning a kernel", SMALL.advice, numpy_only=True)
NOT_WORTH_SHARING = CHOICE("too little work to share among threads", SMALL.advice, numpy_only=True)
ELEMENTS = CHOICE("one element at a time", numpy_only=True)
PLAIN_COPY = CHOICE("a plain copy or fill")
CREATES = CHOICE("NumPy creates the array")
FIRST_USED_ON_HOST = CHOICE("the new array is first used on the host")
NOT_WORTH_THE_TRIP = CHOICE("launches and copies here cost more than the GPU gains", numpy_only=True)
DRAWS = CHOICE("only NumPy has this draw with the same stream", numpy_only=True)
EXPORTS = CHOICE("the data leaves the array", numpy_only=True)
TWO_MAPS = CHOICE("the target and an operand may be two maps of one file", numpy_only=True)
NUMPY_RAISES = CHOICE("NumPy rejects these operands", numpy_only=True)
BAD_DTYPES = CHOICE("NumPy rejects these dtypes", numpy_only=True)
LIBRARYS_OWN = CHOICE("{} does this op in a way of its own", numpy_only=True)
LIBRARY_ALIGNS = CHOICE(
    "the labels differ, so {} aligns them", "Align the operands once, before the slow code.", numpy_only=True
)
LIBRARYS_DTYPE = CHOICE(
    "{} keeps this data in a dtype that is no plain number",
    "Convert it with .astype(float).",
    numpy_only=True,
)
SEVERAL_BLOCKS = CHOICE(
    "the frame's columns are not one block of memory", "Compute on its columns one by one.", numpy_only=True
)

# Why an op is no part of a kernel
NO_KERNEL = FALLBACK("the fused engine has no loop for this op")
ARGUMENTS = FALLBACK(
    "the op is called with arguments that kernels do not take", "Do without dtype=, where= and initial=."
)
NOT_PLAIN = FALLBACK(
    "an operand is not a plain numeric array", "Convert it first, with np.asarray or .to_numpy()."
)
UNUSUAL_MEMORY = FALLBACK(
    "an array is unaligned, byte-swapped, has metadata or has over 16 axes", numpy_only=True
)
UNUSUAL_DTYPE = FALLBACK("only bool, integer, float and complex data up to double precision are handed over")
SCALAR_DOES_NOT_FIT = FALLBACK("a scalar is out of range for the op", numpy_only=True)
SCALAR_FIRST = FALLBACK("the first operand is a scalar")
REVERSED = FALLBACK(
    "NumPy's last bits for this op differ on reversed arrays", "Reverse the result, not the operand."
)
BROADCAST_PARAMETER = FALLBACK("NumPy's loop for this op differs when an exponent or a bound is broadcast")
BOOL_EXPONENT = FALLBACK("the exponent is a NumPy bool")
POWER_SHORTCUT = FALLBACK("NumPy takes a shortcut for this power")
INTEGER_EXPONENTS = FALLBACK("an array of integer exponents may hold a negative one, for which NumPy raises")
COMPLEX_COMPARISON = FALLBACK(
    "NumPy may mirror this comparison of complex numbers, which shows in its warnings"
)
CAST_WARNS = FALLBACK("NumPy warns about this cast", "Take .real first.")
SPECIAL_WARNS = FALLBACK("this SciPy function may warn or raise from inside its loop")

# What the user has asked of NumPy
WARNINGS_RAISE = FALLBACK(
    "a warnings filter turns floating-point warnings into errors",
    'Put the slow code under np.errstate(all="ignore"), or drop the filter.',
    numpy_only=True,
)
ERRSTATE = FALLBACK(
    "np.errstate asks for more than a warning",
    'Use "warn" or "ignore" around the slow code.',
    numpy_only=True,
)
BUFFER_SIZE = FALLBACK("np.setbufsize has changed NumPy's order of additions", numpy_only=True)
SPECIAL_ERRSTATE = FALLBACK("scipy.special.errstate asks for warnings or errors", numpy_only=True)

# Any backend
_SEE_INFO = "Run %dispatch info to see why."
MISSING = FALLBACK("{} is missing", _SEE_INFO, numpy_only=True)
OP_NOT_TAKEN = FALLBACK("{} does not take {}")
FORM_NOT_TAKEN = FALLBACK("{} does not take the op in this form")
PYTHONS_OWN = CHOICE("it is a function of Python's own", numpy_only=True)
ONE_AT_A_TIME = FALLBACK("{} takes one op at a time")
FAILED = FALLBACK("{} failed with {}")
LEARNED = FALLBACK("learned rule: {}", "nd.rules.clear() gives the backend another try.")
WRONG_RESULT = FALLBACK("{} gave another type, shape or dtype than NumPy would")
FLOAT_ERROR = FALLBACK("the {} met a floating-point error, which NumPy reports")
SHARED_ELEMENTS = FALLBACK("elements of the target share memory")
BAD_CAST = FALLBACK("a float does not fit the integer type it is cast to")
BAD_INDEX = FALLBACK("an index is out of range")
BAD_VALUES = FALLBACK("NumPy raises an error for these values")
NUMPY_WARNS = FALLBACK("NumPy warns about this call")

# The fused engine
NOT_PLAINEST = FALLBACK("the fused engine takes this op only in its plainest form, on arrays in C order")
ONE_ROW = FALLBACK("a single row cannot be shared among threads")
ONE_THREAD = FALLBACK("there is no second thread to share the rows with")
SCATTERED_AXES = FALLBACK("the reduced axes are not one stretch of memory")
HALF_REDUCTION = FALLBACK("NumPy reduces float16 in a precision of its own")
COMPLEX_NANS = FALLBACK("the order of complex NaNs is NumPy's to pick")
GAPS = FALLBACK("NumPy's order of reduction over gaps in memory depends on its buffers")
UNKNOWN_ORDER = FALLBACK("this NumPy sums in an order that the engine does not know")
LOOP_DIFFERS = FALLBACK("this NumPy's loop for the op does not behave as the engine expects")
PRIVATE_LOOP = FALLBACK("this NumPy keeps the op's loop private")
NO_CAST = FALLBACK("the fused engine has no loop for this cast")
TOO_LONG = FALLBACK("the expression is too long for one kernel")
EITHER_ZERO = FALLBACK("the result is 0.0 or -0.0 depending on the order of comparisons")
OVERLAP = FALLBACK("the target overlaps an operand, which makes NumPy pick another loop")

# Dask
FITS = FALLBACK("Dask does not take this op on arrays that fit in memory")
USERS_DASK_ARRAY = FALLBACK("an operand is a Dask array of your own, so the op runs as written")
NOT_ON_DASK = FALLBACK("the op is not on Dask's list")

# Devices
NO_GPU = FALLBACK("there is no usable GPU", _SEE_INFO, numpy_only=True)
NOT_ON_GPU = FALLBACK("the op is not on the GPU's allow-list")
EMPTY = FALLBACK("an array is empty")
UNALIGNED = FALLBACK("an array is not aligned")
NO_ARRAY = FALLBACK("no operand is an array")
NEGATIVE_POWER = FALLBACK("an integer is raised to a negative power")
NOT_FINITE = FALLBACK("a complex function gives a result that is not finite")
HALF_TOTAL = FALLBACK("float16 totals depend too much on the order of their terms")
OTHER_AXES = FALLBACK("CuPy's result has other axes than NumPy's")
OTHER_LAYOUT = FALLBACK("NumPy lays this result out in a way that the GPU does not")
VIEW = FALLBACK("NumPy answers this with a view")
GPU_DTYPE = FALLBACK("the GPU has no such dtype")
GPU_LACKS = FALLBACK("the GPU does not take {}")
NO_GPU_KERNEL = FALLBACK("{} has no GPU kernel for {}")
GPU_CONDITION = FALLBACK("{}")  # in the words of the op's row in the allow-list
OUT_OF_MEMORY = FALLBACK("the device is out of memory", "Use float32, or smaller batches.", numpy_only=True)
THREAD_LOOKS_ON = FALLBACK(
    "another thread of yours may use the arrays meanwhile", "End the thread before the GPU work."
)
HANDLER_LOOKS_ON = FALLBACK(
    "a signal or warning handler of yours may use the arrays meanwhile", "Remove it during the GPU work."
)
FINALIZER_LOOKS_ON = FALLBACK("a finalizer of yours, such as __del__, may use the arrays meanwhile")

# Copies. The first blank is for the line that caused one.
_OUT_OF_THE_LOOP = "Move it after the loop, or run it less often."
UPLOAD = COPY("{} needs it on the device")
SCIPY_FFT = COPY("{} calls scipy.fft", "Use np.fft, which runs on the GPU.")
RETREATS = COPY("{} is faster on the CPU")
ONE_STORE = COPY("{} stores one element")
CELL_ENDS = COPY("{} needs it")
UNSEEN_CODE = COPY("{} runs code that may read it", _OUT_OF_THE_LOOP)
HOST_READS = COPY("{} reads it on the host", _OUT_OF_THE_LOOP)
HOST_RUNS = COPY("{} runs {} on the CPU", _OUT_OF_THE_LOOP)
ONE_ELEMENT = COPY("{} reads one element", _OUT_OF_THE_LOOP)
MANY_ELEMENTS = COPY("{} uses it element by element", _OUT_OF_THE_LOOP)
PASSING_MEMORY = COPY("{} writes to memory that cannot stay on the device", _OUT_OF_THE_LOOP)
NO_ROOM = COPY("{} needs its room on the device", OUT_OF_MEMORY.advice)
ONLOOKER = COPY("{} leaves nothing on the device: {}", _OUT_OF_THE_LOOP)
TO_RECORD = COPY("{} is recorded")
TO_VERIFY = COPY("{} is verified")

# Notes
_DECORATE = "Decorate it with @nd.dispatch."
LINE_AS_WRITTEN = LINE_NOTE("ran as written: {}.")
NOT_COMPILED = LINE_NOTE("is a loop that was not compiled: {}.")
KEEPS_LEAVING = LINE_NOTE("is a compiled loop that keeps leaving for the interpreter: {}.")
CODE_AS_WRITTEN = NOTE("{} ran as written: {}.")
CALLBACK = NOTE(
    "{} was handed to a library, whose calls run it as written if they come later or on another thread.",
    _DECORATE,
)
OPERATOR_METHOD = NOTE("{} is an operator, which runs as written.", _DECORATE)
LARGE_RESULT = NOTE(
    "A result of over {:,} bytes stayed a Dask array.",
    "Dispatch to dask the cells that use it; np.array would load it into memory.",
)
NOT_VERIFIED = LINE_NOTE("was not verified: it writes in place, or its arrays are too large for NumPy.")
LOOP_NOT_VERIFIED = LINE_NOTE("is a compiled loop that was not verified: {}.")
VERIFIED = VERDICT("Verified: every op that was checked agrees with NumPy.")
VERIFIED_TO_ROUNDING = VERDICT("Verified: every op that was checked agrees with NumPy to rounding.")
MISMATCH = ALARM("Mismatch at line {}: {} gave {}.")
DATA_LOST = ALARM(
    "The GPU failed ({}) and the arrays computed by {} are lost. "
    "Compute them again; the work will run on the CPU."
)

TABLE = {name.lower(): reason for name, reason in globals().items() if isinstance(reason, Reason)}
for _code, _reason in TABLE.items():
    _reason.code, _reason.row = _code, _reason


def _unpickled(code: str, text: str) -> Reason:
    row = TABLE[code]
    return row if text == row.text else row._worded(text)
