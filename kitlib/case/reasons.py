"""The codes of `findings.reason`. Rules read these, and never the wording of a message."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a finding was made, where its `kind` does not say."""

    # Why something was not checked to its end.
    STEP_LIMIT = auto()
    """A kernel ran for `max_steps` with no thread finishing."""
    ENGINE_LIMIT = auto()
    """A launch outgrew the CPU engine's tables."""
    TIME_LIMIT = auto()
    """A launch or a program was stopped at its time limit."""
    CHOSEN_BLOCKS = auto()
    """Only some of a launch's blocks were run."""
    SAMPLED = auto()
    """Only a sample of a launch's blocks was run, and the program went on without the others' results."""
    UNSUPPORTED = auto()
    """The code uses something that kitlib cannot run."""
    ENDED_EARLY = auto()
    """The checked program, or one of its threads, failed."""
    INTERRUPTED = auto()
    """A launch or a program was stopped from outside, as by Ctrl-C."""
    RECORDING_LIMIT = auto()
    """The checker's buffer was full, so it dropped later findings."""
    NEVER_ATTACHED = auto()
    """The checker saw no CUDA call."""

    # What a program's log says, where no CUDA error's name tells it.
    LIBRARY_VERSION = auto()
    """A CUDA library that was loaded is not of the version that the program was built for."""
    LIBRARY_MISSING = auto()
    """A CUDA library could not be loaded."""
    DRIVER_MISMATCH = auto()
    """The driver's kernel module and its libraries are of different versions."""
    NO_DRIVER = auto()
    """The driver is not installed, not loaded, or not passed into the container."""
    NO_VIDEO_LIBRARY = auto()
    """The driver's library for encoding or decoding video could not be loaded."""
    HOST_SHARED_MEMORY = auto()
    """The host's shared memory, /dev/shm, ran out."""
    COLLECTIVE_TIMEOUT = auto()
    """A collective operation waited for the other ranks until its time limit."""
    RANK_FAILED = auto()
    """A process ended in an exception or a signal that is not CUDA's, and others then timed out."""
    RESERVED_AT_START = auto()
    """A server asked for its whole share of the GPU before it had allocated anything."""
    UNKNOWN_EXCEPTION = auto()
    """The program ended in an exception that speaks of the GPU, in words that no reader knows."""

    # What a failed assertion checks. `subject` is its condition.
    INDEX_CHECK = auto()
    """That an index is in range."""
    LABEL_CHECK = auto()
    """That a label is one of the classes."""
    VALUE_CHECK = auto()
    """That a value is neither NaN nor infinite."""
    PROBABILITY_CHECK = auto()
    """That a value is a probability."""
    OVERFLOW_CHECK = auto()
    """That 32-bit arithmetic did not overflow. Triton adds this check under `debug=True`."""

    # The machine, and what is installed on it.
    FALLEN_OFF_BUS = auto()
    """The driver lost a GPU."""
    UNCORRECTABLE_ECC = auto()
    """A monitor counts errors in the GPU's memory that could not be corrected."""
    GPU_NOT_IN_BUILD = "card_not_in_build"
    """A ready-made PyTorch has no code for the GPU, whose architecture is the `subject`. Or, in a finding of the kind
    `other`, CUDA's compiler does not know an architecture."""

    # Requests for memory.
    PINNED_MEMORY = auto()
    """The request was for the host's pinned memory, and not for the GPU's."""
    WORKSPACE_RETRIED = auto()
    """A note: cuDNN was refused a workspace, and PyTorch went on with an algorithm that needs less."""
    COMPILED_FUNCTION = auto()
    """XLA could not start a function. The `allocations` on its line are all that it needs, the request included."""
    SIZE_AT_LEAST = auto()
    """The report gives only a lower bound for `bytes`."""

    # Accesses.
    MISALIGNED = auto()
    """A hardware exception or an Xid is for a misaligned address."""
    OTHER_ENGINE = auto()
    """A page fault is the copy, video or display engine's, and not a kernel's."""
    ASYNC_COPY = auto()
    """One side of a race is an asynchronous copy that was not waited for."""
    FREED = auto()
    """The memory had been freed."""
    READ_ONLY = auto()
    """A write went to constant memory."""
    HOST_OVERRUN = auto()
    """Host code wrote past the end of pinned or managed memory. The line is that of a later call."""
    SCATTERED = auto()
    """A note: a copy reads the unwritten part of a buffer that is filled where an atomic or the data says."""
    PADDING = auto()
    """A note: a copy reads an unwritten gap that is the same in every element."""
    UNORDERED_STREAMS = auto()
    """The two sides of a race are separate launches, copies or frees, or one is host code."""

    # Indices, where a run knows the array's axes. `subject` is the array, as the kernel names it.
    PAST_AXIS = auto()
    """An index is outside its axis, though the address may be inside the buffer."""
    INDEX_OVERFLOW = auto()
    """An index is far below zero, and would fit its axis had it not wrapped at 32 bits."""
    NEGATIVE_INDEX = auto()
    """A computed index is negative, and counts from the end."""
    UNUSED_GRID_AXIS = auto()
    """A kernel indexes its output by an axis of the grid that the launch lacks."""
    INDICES_UNCHECKED = auto()
    """A kernel ran without the checks of its indices."""

    # What became of an undefined value: one that was never written, or an absent lane's. `related_line` says where.
    REACHES_MEMORY = auto()
    """It was stored in global memory."""
    REACHES_ADDRESS = auto()
    """An address was computed from it."""
    REACHES_BRANCH = auto()
    """It decided which way a thread went."""
    REACHES_CALL = auto()
    """It was given to `printf`, `malloc` or `free`, or to a tensor-core instruction."""
    NEVER_USED = auto()
    """A note: it came to none of these."""

    # Textures and surfaces.
    BAD_TEXTURE = auto()
    """A kernel used a texture or surface object that does not exist, or in a way that does not fit its memory."""
    OUTSIDE_SURFACE = auto()
    """A surface's coordinate is out of range. `subject` is which: x, y, z or layer."""

    # Races and barriers inside a kernel.
    MISSING_RELEASE = auto()
    """A flag or a lock passes between the two sides of a race, with no fence before it is set."""
    MISSING_ACQUIRE = auto()
    """Likewise, with no fence after it is read."""
    AFTER_RELEASE = auto()
    """One side comes after its thread has set the flag, or freed the lock, that the other side waited for."""
    NARROW_SCOPE = auto()
    """Both sides are atomic, but they are in different blocks and one has the scope of its block."""
    READ_ONLY_CACHE = auto()
    """One side reads through the read-only cache, as `__ldg` does."""
    SAME_VALUE = auto()
    """Both sides write the same value."""
    PEEK_BEFORE_ATOMIC = auto()
    """One side is a plain read before its own atomic on the word."""
    LAST_BLOCK = auto()
    """A counter picked the last to arrive, which reads the others' results with no fence."""
    LOCAL_ATOMIC = auto()
    """An atomic was made on a thread's local memory."""
    SKIPPED_BARRIER = auto()
    """Some threads went round a barrier, and on with the others' code."""
    LEFT_BEFORE_BARRIER = auto()
    """A note: some threads returned before a barrier."""
    SPLIT_BARRIER = auto()
    """The threads of a block wait at different barriers."""
    DEADLOCK = auto()
    """Threads wait at a barrier, or in their warp, for others that never come."""
    INVALID_BARRIER = auto()
    """A barrier's number or its count of threads is one that the instruction set forbids."""

    # Values.
    MADE_NAN = auto()
    """A note: a launch stored a NaN that none of its inputs gave it."""

    # Launches and their arguments.
    NEAREST_TARGET = auto()
    """A note: the code was compiled for another compute capability than that of the GPU."""
    NOT_RECORDED = auto()
    """A launch that faulted was too large to keep for `replay`."""
    WRONG_ELEMENT_TYPE = auto()
    """An array was given for a pointer to another type."""

    # Core dumps, and their replays.
    STILL_RUNNING = auto()
    """A dump has no exception: it was taken on request, from a program that did not end."""
    DUMP_LACKS_MEMORY = auto()
    """A dump was made with no global memory, or its replay needs some that the driver leaves out."""
    DUMP_LACKS_PTX = auto()
    """A note: the kernel was built with no line information, so its dump holds no PTX to replay."""
    REPLAY_AGREES = auto()
    """A note: the replay of a dump faults on the dump's line, and in its block."""
    REPLAY_DIFFERS = auto()
    """The replay of a dump does not show the dump's fault."""
    DANGLING_ARGUMENT = auto()
    """An access went through an argument that points into no memory of the dump. `subject` is the parameter."""

    # The compiler's warnings. `subject` is the variable.
    USED_BEFORE_SET = auto()
    """A variable is used before it is set."""
    HOST_WRITES_VARIABLE = auto()
    """Host code assigns to a `__device__` or `__constant__` variable."""

    # A C++ program's pointers, copies and frees.
    HOST_POINTER = auto()
    """An address in the host's pageable memory was used where the device's is needed."""
    DEVICE_POINTER = auto()
    """Host code followed a pointer to the device's memory."""
    WRONG_DIRECTION = auto()
    """A copy's kind says that one of its ends is on the host, and it is on the device."""
    OVERLAPPING_COPY = auto()
    """A copy's source and destination share bytes, or a product and one of its factors do."""
    LEADING_DIMENSION = auto()
    """That of a library's matrix is less than its rows, or so large that the matrix overruns its buffer."""
    OPERAND_OVERRUN = auto()
    """A library's vector or matrix is too large for its buffer."""
    RANGE_OVERRUN = auto()
    """The range of a copy or a memset does not fit in its memory."""
    DYNAMIC_SHARED = auto()
    """An access is outside the shared memory whose size the launch gave."""
    INNER_POINTER = auto()
    """A free was given an address that is not its buffer's start."""
    NOT_ALLOCATED = auto()
    """A free was given memory that the host's calls did not allocate."""
    WRONG_FREE = auto()
    """Pinned memory was given to cudaFree, or other memory to cudaFreeHost."""

    # Clusters, bulk copies, warpgroup products and dependent launches.
    ACROSS_CLUSTER = auto()
    """The two sides of a race in shared memory are in different blocks of a cluster."""
    BLOCK_NOT_STARTED = auto()
    """Another block's shared memory is accessed before any barrier of the cluster."""
    BLOCK_HAS_LEFT = auto()
    """Another block's shared memory is accessed, and nothing keeps that block from leaving first."""
    RANK_PAST_CLUSTER = auto()
    """Shared memory is accessed in a block that the cluster does not have."""
    LOAD_IN_FLIGHT = auto()
    """One side of a race comes before the mbarrier phase in which a bulk copy completes."""
    STAGE_IN_USE = auto()
    """A bulk copy writes shared memory that is still being used."""
    UNORDERED_COPY = auto()
    """A bulk copy races with an access to shared memory, and nothing shows which was meant to come first."""
    STORE_IN_FLIGHT = auto()
    """One side of a race is a bulk copy to global memory whose group was not waited for."""
    PRODUCT_IN_FLIGHT = auto()
    """A tile is written while a `wgmma` that was not waited for reads it."""
    MISSING_PROXY_FENCE = auto()
    """A bulk copy or a `wgmma` reads what threads wrote, with no `fence.proxy.async` between."""
    STALLED_PHASE = auto()
    """Threads wait for a phase of an mbarrier that no thread is left to complete."""
    STALLED_TRANSACTION = auto()
    """An mbarrier has all its arrivals, but was sent other than the `bytes` that it expects."""
    TENSOR_MAP_OVERRUN = auto()
    """A tensor copy stays inside its map, and goes outside its buffer."""
    BULK_OVERRUN = auto()
    """Any other bulk copy, or a `wgmma`, goes outside its buffer or its shared array."""
    INVALID_BULK_COPY = auto()
    """A bulk copy has a size, a map, coordinates or an alignment that the GPU refuses."""
    BEFORE_DEPENDENCY = auto()
    """A dependent launch touches what the previous kernel does, before it has waited for that kernel."""

    # Triton and PyTorch.
    HOST_TENSOR = auto()
    """A Triton kernel was given a tensor that is on the CPU."""
    OUTSIDE_VIEW = auto()
    """A Triton kernel stores to a part of a storage that none of its arguments' views holds."""
    PAST_LAST_COLUMN = auto()
    """A Triton kernel overruns each row of a tensor, of which the last leaves the storage."""
    CONFIGURATIONS_DISAGREE = auto()
    """Two configurations of an autotuner give different results. `subject` is the tensor."""
    TUNING_ACCUMULATES = auto()
    """The launches that an autotuner times change the result of the real one. `subject` is the tensor."""
    REMOVED_FEATURE = auto()
    """A note: the kernel uses block pointers, which the installed Triton has removed."""
    RAN_ON_HOST = auto()
    """A note: PyTorch's own operations ran on the CPU."""
    ONLY_CUBLAS = auto()
    """A note: the program launched no kernel, so what was checked is its calls of cuBLAS."""
