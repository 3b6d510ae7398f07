"""Why an op ran on NumPy, for the reasons that are no backend's own."""

from nbdispatch.ops.loops import REJECTED

POLICY_IS_NUMPY = "the policy is numpy"
PINNED = "the op is pinned"
ASKED_FOR = "the call asks for this backend"
NO_RULE = "no rule of the policy applies"
SMALL = "the arrays are under the minimum size"
NOT_WORTH_PLANNING = "too little work to pay for planning a kernel"
ELEMENTS = "one element at a time"
PLAIN_COPY = "a plain copy or fill"
CREATES = "NumPy creates the array"
DRAWS = "NumPy draws random numbers, so that seeds keep their streams"
EXPORTS = "the data leaves the array"
TWO_MAPS = "the target and an operand may be two maps of one file"
NUMPY_RAISES = "NumPy rejects these operands"

NO_KERNEL = "the fused engine has no loop for this op"
ARGUMENTS = "the op is called with arguments that kernels do not take"
NOT_PLAIN = "an operand is not a plain numeric array"
UNUSUAL_MEMORY = "an array is unaligned, byte-swapped, has metadata or has over 16 axes"
SCALAR_DOES_NOT_FIT = "a scalar is out of range for the op"
REVERSED = "NumPy's last bits for this op differ on reversed arrays"
BROADCAST_PARAMETER = "NumPy's loop for this op differs when an exponent or a bound is broadcast"
WARNINGS_RAISE = "a warnings filter turns floating-point warnings into errors"
ERRSTATE = "np.errstate asks for more than a warning"
BUFFER_SIZE = "np.setbufsize has changed NumPy's order of additions"
SPECIAL_ERRSTATE = "scipy.special.errstate asks for warnings or errors"
NO_GPU = "there is no usable GPU"
NOT_ON_GPU = "the op is not on the GPU's allow-list"
GPU_ARGUMENTS = "the GPU does not take the op in this form"
THREAD_LOOKS_ON = "another thread of yours may use the arrays meanwhile"
HANDLER_LOOKS_ON = "a signal or warning handler of yours may use the arrays meanwhile"
FINALIZER_LOOKS_ON = "a finalizer of yours, such as __del__, may use the arrays meanwhile"
OUT_OF_MEMORY = "the device is out of memory"

NO_FALLBACK = frozenset(
    {
        PINNED,
        ASKED_FOR,
        NO_RULE,
        POLICY_IS_NUMPY,
        SMALL,
        NOT_WORTH_PLANNING,
        ELEMENTS,
        PLAIN_COPY,
        CREATES,
        DRAWS,
        EXPORTS,
        TWO_MAPS,
        NUMPY_RAISES,
        REJECTED,
    }
)
"""With these, NumPy was the right place: `--strict` lets them pass, and summaries do not list them."""

SAMPLED = " (sampled: the code around it went on as written)"
IS_VERIFIED = "is verified"
"""How the reason ends for a copy that `--verify` makes."""

# How some notes begin.
VERIFIED = "Verified"
VERIFIED_TO_ROUNDING = "Verified to rounding"
MISMATCH = "Mismatch at line"
DATA_LOST = "The GPU failed"
