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
PANDAS_SIZE, XARRAY_SIZE = 50_000, 250_000
"""Under `auto`. Working out the labels takes about 30 µs for each op in pandas, and 300 in xarray."""
ELEMENTS_BEFORE_TRIALS = 2_000_000
"""Of pandas's ops in all. Each kind of op is then tried on samples once, which takes about 0.3 ms."""
BRIEF_LABELLED_OP = 250e-6
"""After a small one that was quicker, the next at that place is not even looked at."""

# The same for a function that is no kernel. Planning one takes about 20 µs, and sharing it among threads 100.
SLOW_DRAW_SIZE = 12_000
HEAVY_CALL_SIZE = 40_000
"""FFTs, order statistics and linear algebra."""
CALL_SIZE = 100_000
LIGHT_CALL_SIZE = 400_000
"""Little more than a copy, which gains by threads alone."""
SCAN_SIZE = 1_000_000
"""One pass at the speed of memory."""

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
HOOKS_PER_LABELLED_OP, HOOKS_PER_BRIEF_OP = 1000, 100
HOOKS_PER_VERDICT = 4000
"""After so many, code runs as written unless they have paid for themselves."""
TOLERATED_OVERHEAD = 0.04
AS_WRITTEN_SECONDS = 5e-3
"""Then it is looked at again."""
SECONDS_BETWEEN_CLOCKS = 4e-6
SURELY_LARGE = 32_768
"""An argument of this size brings the hooks back to an `@nd.dispatch` function."""
SECONDS_TO_REWRITE, SHORTEST_CALLBACK, CALLS_TO_JUDGE = 1e-3, 3e-6, 64
"""A function that a library calls is rewritten after the first, unless its calls average under the second."""
HOOKS_PER_LOAN = 20_000
"""What such a function may cost beyond its gains, before the library gets it as written."""
VIEW_SECONDS, PRODUCT_SECONDS = 70e-9, 1e-6
"""What the hooks save by making a view or `a @ b` themselves."""

# Compiling loops. Each step waits until the loop has spent what the step will cost.
SECONDS_BEFORE_LOOKING_UP = 200e-6
"""Code that an earlier run of the same source has left."""
SECONDS_BEFORE_IMPORTING, SECONDS_BEFORE_TRANSLATING = 20e-3, 4e-3
SECONDS_TO_LOAD_LLVM, SECONDS_PER_INSTRUCTION = 40e-3, 30e-6
LEAST_GAIN, SURE_GAIN, MOST_PATIENCE = 1.4, 3, 6
"""Where the guess at the gain is under the second, the loop must have spent up to so many times the cost."""
SECONDS_PER_STEP_IN_CALLS, PATIENCE_IN_CALLS = 0.8e-6, 16
"""A loop that takes longer than the first for each hook waits so many times as long."""
RUNS_AFTER_LITTLE_GAIN = 3
"""A loop whose guess was under the least is not translated again in so many runs."""
ENTRIES_WITH_LARGE_ARRAYS = 2
"""After so many that end at one, the loop is left to the backends."""
SECONDS_FOR_OUTER_LOOP = 60e-3
"""A loop waits up to so much longer for one around it, which would be compiled with it inside."""
SECONDS_FOR_PASSES = 12e-3
"""Translating goes on so long, even if the loop has not paid for that yet."""
MOST_EAGER_COMPILATIONS = 8
"""Of one loop in one cell, at a minimum size of 0."""
COMPILED_SIZE = 16_384
"""From this many elements, a compiled loop leaves an op to the backends. Below, NumPy reuses no temporary."""
SECONDS_PER_EXIT, NODES_WORTH_AN_EXIT = 10e-6, 60
"""A loop that must leave in every turn is compiled if so many nodes of its source come first."""
ENTRIES_BEFORE_REVIEW, WORTH_STAYING_COMPILED = 64, 0.7
"""A loop that is entered often must then take under this share of its time with hooks."""
WORTH_HANDING_OVER = 100e-6
"""Of the rest of a comprehension."""
SECONDS_BETWEEN_PAUSES, SECONDS_BEFORE_LEAVING = 2e-3, 20e-3
"""In a pause, signals are handled and other threads run. On leaving, the turns are counted."""
WORK_BETWEEN_PAUSES = 50_000
"""In rough nanoseconds. Then the clock is read."""
WORTH_SHARING = 6e-6
"""For each thread, of one of NumPy's loops that a compiled loop calls again and again."""

# Profiling lines
SECONDS_BETWEEN_SAMPLES, SECONDS_FOR_THE_GIL = 25e-3, 50e-6
"""Early in a cell the samples come up to five times as often."""
SMALLEST_COUNTED = 32 << 10
"""The bytes from which an array counts towards a line's peak."""

# Devices
VIEW_WORTH_ITS_OWNER = 1 / 4
"""A smaller part of an array goes to the device by itself, for the one op."""
ELEMENTS_TOUCHED_SINGLY = 16
"""After so many reads and stores, with no op that gains in between, the array moves to the host."""
CPU_SECONDS_PER_BYTE = 0.06e-9
"""Of moving a large array through the CPU, on top of the arithmetic."""
CPU_PRODUCT_RATE, CPU_FFT_RATE = 40e9, 4e9
"""Operations a second."""
DEVICE_LAUNCH_SECONDS, DEVICE_CALL_SECONDS, DEVICE_WAIT_SECONDS = 10e-6, 50e-6, 15e-6
COPY_SECONDS, COPY_SECONDS_PER_BYTE = 80e-6, 1 / 12e9
FREE_VISITS = 2
"""The copies for a site's first launches are not held against it."""
MOST_DEBT, MOST_CREDIT = 5e-3, 50e-3
"""When a cell has lost the first by the device, sites that lose retreat to the CPU. Earlier gains make up
for losses of up to the second, or of a few of the largest copies."""
TIMES_LARGER_TO_RETURN = 4
"""A site that has retreated goes to the device again for so many times the work."""
MOST_UNTIMED_LAUNCHES = 256
WORTH_A_FORECAST, LEAST_FORECAST_GAIN = 0.5, 1.5
"""Under `auto`: the seconds of array work in a cell, and the least speed-up that is worth a tip."""

# The fused engine. Its C reads those that `backends/fused/engine.h` names, once, when it is imported.

BLOCK_BYTES = 8192
"""Of each buffer, so that the few in use at a time share the first-level cache."""
LONG_ROW = 256
"""Shorter rows of a view are gathered into whole blocks; longer ones are read in place."""
GAP_SECONDS_PER_BYTE = 0.04e-9
"""Of the memory between an array's elements, up to a cache line for each."""
SMALLEST_WITHOUT_GIL = 2048
"""With fewer elements a kernel ends before another thread could use the GIL."""
SECONDS_PER_THREAD = 15e-6
"""The least work that pays for handing it to another thread."""
SPIN_SECONDS = 200e-6
"""Waking a sleeper costs about as much as a small kernel, so threads spin this long first."""
SECONDS_BETWEEN_CPU_COUNTS = 1.0
"""Of one cell's work that threads could share. The first count imports joblib, for up to a tenth of that."""
TASKS_PER_THREAD, LONGEST_TASK = 4, 65536
"""Several short tasks let a thread that is early take over from one that is late."""
GATHER_TASK = 512
"""How many integers, or words of 64 bits of a mask, a thread indexes with at a time."""
NARROWEST_BAND, NARROWEST_LIGHT_BAND, HEAVY_SECONDS = 64, 512, 1.5e-9
"""Narrow bands of columns are reduced at half the speed of whole rows, which only heavy elements repay."""
TIMES_LARGER_TO_COPY = 8
"""An operand that overlaps the target is copied if the target is this many times larger."""
TIMES_REACH, SHORTEST_STAGED_TASK = 12, 8192
"""A task whose results wait to be stored is this many times its reach, and this long at least."""
SMALLEST_KEPT, MOST_ZEROED = 128 << 10, 32 << 20
"""The bytes from which a dead array's memory is worth keeping, and up to which it is worth zeroing."""
LARGEST_ON_HEAP = 32 << 20
"""`malloc` gives a larger block back to the system at once."""
LOOKUP_SECONDS = {1: 0.7e-9, 2: 2e-9}
"""Per element, by the size of the index. A larger table misses the first-level cache."""
ELEMENTS_PER_ENTRY = 32
"""The fewest that pay for computing a lookup table."""
PART_SIZE = 131_072
"""The fewest elements in a part that NumPy is called on, unless each thread has only one."""
SECONDS_PER_DRAW, DRAWS_PER_PIECE = 3e-9, 4096
THREADED_COMPARISON_BYTES = 2 << 20
"""From this size, the engine tells sooner than NumPy whether two arrays have the same bits."""

# Kernels on a GPU

GPU_BLOCK, GPU_MOST_BLOCKS = 256, 2**14
"""Threads in a block, and blocks in an elementwise launch."""
GPU_ENOUGH_THREADS = 2**18
"""About as many as the largest GPUs keep in flight."""
GPU_TERMS_PER_THREAD, GPU_MOST_SPLITS = 8, 1024
"""With fewer terms for each thread, or more blocks for each result, a reduction mostly joins totals."""
GPU_UPLOAD_PIECE, GPU_PIECES_UNDER_WAY = 8 << 20, 16
"""In bytes of pinned memory. The host waits only for what lies more pieces back."""
