"""Rough costs of array work on one core, for deciding what is worth handing over."""

SECONDS_PER_BYTE = 0.03e-9
"""Of an addition. An op's row gives its cost as a multiple of that."""
TRANSCENDENTAL = 16
"""The multiple for a ufunc that is not exact, such as `exp`, unless its row has another."""

# The smallest site, in elements, that a policy hands over when no minimum size is set
MIN_SIZE = 4096
AUTO_MIN_SIZE = 8
GPU_MIN_SIZE = 32_768
DASK_MIN_SIZE = 1 << 20
DECOMPOSITION_SIZE = 100_000
"""Most decompositions gain by threads alone."""

# Planning a kernel
CALL_SECONDS = 0.6e-6
"""What NumPy spends on an op before it touches an element."""
ITERATOR_SECONDS = 1.5e-6
"""And on top of that, where it needs its iterator."""
LAUNCH_SECONDS = 0.4e-6
WORTH_A_THREAD = 40e-6
WORTH_A_PLAN = 45e-6
"""`auto` plans a site once a plan would have saved this much there. That is less than planning takes, since
what has come often is likely to come again."""
FEW_PLANS, TIMES_MORE_WHEN_CHANGING = 8, 10
"""A site that has had so many plans must save so many times more to get another."""
LITTLE_WORK = 25e-6
"""A shape-generic plan serves all work under this, or else work within a factor of 4."""

# Tiering. What rewritten code costs is counted in hooks of the cheapest kind.
HOOK_SECONDS = 25e-9
HOOKS_PER_TURN = 2
HOOKS_PER_CALL = 3
HOOKS_PER_DEFERRAL = 6
HOOKS_PER_FUNCTION = 8
HOOKS_PER_LOOP = 10
HOOKS_PER_COUNTED_CALL = 12
HOOKS_PER_VERDICT = 4000
"""After so many, code runs as written unless they have paid for themselves."""
TOLERATED_OVERHEAD = 0.04
AS_WRITTEN_SECONDS = 5e-3
"""Then it is looked at again."""
SECONDS_BETWEEN_CLOCKS = 4e-6
SURELY_LARGE = 32_768
"""An argument of this size brings the hooks back to an `@nd.dispatch` function."""
VIEW_SECONDS, SCALAR_SECONDS, PRODUCT_SECONDS = 70e-9, 20e-9, 1e-6
"""What the hooks save by making a view, a float64 or `a @ b` themselves."""

# Devices
VIEW_WORTH_ITS_OWNER = 1 / 4
"""A smaller part of an array goes to the device by itself, for the one op."""
ELEMENTS_FETCHED_SINGLY = 16
"""After so many, the whole array comes home."""
