"""The words of each language that kernels are written in: what it calls things, and how a fix is spelled in it.

A frontend names its language, and `launches.language` keeps that. Findings, rules and views take their words from here,
and never ask which language it is.
"""

from dataclasses import dataclass

_LOADS_AND_STORES = {"read": "load", "write": "store"}
_WIDEN = "Widen the first factor before the product, as in tl.program_id(0).to(tl.int64) * stride."


@dataclass(frozen=True)
class Vocabulary:
    """The defaults are CUDA C++'s."""

    has_threads: bool = True
    """Whether its author sees threads and bytes. Otherwise they see programs, and the elements of tensors."""
    block: str = "block"
    worker: str = "thread"
    """What runs the author's code once."""
    unseen: tuple[str, ...] = ("a wrong index that stays inside its allocation",)
    """What the CPU engine cannot see in this language."""

    # Calls
    barrier: str = "__syncthreads()"
    warp_barrier: str = "__syncwarp()"
    fence: str = "__threadfence()"
    block_fence: str = "__threadfence_block()"
    atomic_add: str = "atomicAdd()"
    host_wait: str = "cudaStreamSynchronize or cudaDeviceSynchronize"
    stream_wait: str = "cudaEventRecord and cudaStreamWaitEvent"
    dynamic_shared: str = "the launch's third argument"
    rounded_up: str = "(n + block - 1) / block"

    # Advice
    guard: str = "Test the index that is used, with any + 1 or vector width, against the length before the access."
    widen_size: str = "Compute the size in 64 bits: make the first factor a size_t, so that the product cannot wrap."
    widen_index: str = "Compute the index in signed 64 bits: widen its first term, before the arithmetic and not after."
    null_pointer: str = (
        "Check that the buffer's allocation ran and succeeded, and that the kernel is given the pointer it set."
    )
    keep_alive: str = (
        "Free it only after its last use, and renew every copy of its pointer when it is allocated again. "
        "cudaFreeAsync does not wait for work on other streams: order them with an event."
    )
    align: str = "Align the offset before casting to a wider type, or access the elements one at a time."
    fit_limits: str = (
        "Use smaller blocks or tiles and more of them, keep long dimensions in the grid's x, and skip empty launches. "
        "__launch_bounds__ caps the registers. More device memory does not help."
    )
    initialise: str = (
        "New device, managed and shared memory is not zeroed. Clear it first, or check that the code which fills it "
        "covers every element."
    )
    device_scope: str = (
        "Use the device's scope on both sides: atomicAdd() for atomicAdd_block(), or cuda::thread_scope_device."
    )
    release: str = (
        "Put {fence} between the data and the write that sets the flag or frees the lock, and another after the read "
        "that sees the flag or takes the lock. An atomic alone orders nothing else."
    )
    acquire: str = (
        "Put {fence} between the read that sees the flag or takes the lock, and the data. An atomic alone orders "
        "nothing else."
    )
    widen_fence: str = "Between blocks, use {fence} for {block_fence}, on both sides."
    own_elements: str = "Several threads update one element: use an atomic, or give each thread an element of its own."
    between_blocks: str = (
        "A block's barrier does not order other blocks. Use two launches, a grid-wide barrier, or {fence} before the "
        "atomic that publishes the data."
    )
    within_block: str = "The threads share a block: put {barrier} between the accesses, or write to another buffer."

    @property
    def units(self) -> dict[str, str]:
        """By the columns' prefix, what the author calls each unit that they know of, from the smallest."""
        return {"thread": "thread", "block": self.block} if self.has_threads else {"block": self.block}

    def advice(self, name: str) -> str:
        """One of those above, with this language's calls filled in."""
        return str(getattr(self, name)).format_map(vars(self))

    def noun(self, access: str | None) -> str:
        """For read, write or atomic."""
        return (access if self.has_threads else _LOADS_AND_STORES.get(access or "", access)) or "access"


CUDA = Vocabulary()

NUMBA = Vocabulary(
    unseen=("a wrong index that stays inside its axis",),
    barrier="cuda.syncthreads()",
    warp_barrier="cuda.syncwarp()",
    fence="cuda.threadfence()",
    block_fence="cuda.threadfence_block()",
    atomic_add="cuda.atomic.add()",
    host_wait="stream.synchronize() or cuda.synchronize()",
    stream_wait="event.record(stream) and event.wait(stream)",
    dynamic_shared="the launch's fourth argument",
    rounded_up="(n + block - 1) // block",
    widen_size="Compute the size in 64 bits: make the first factor an int64, so that the product cannot wrap.",
    keep_alive="Keep a reference to the array until its last use. No array outlives cuda.close().",
    fit_limits=(
        "Use smaller blocks or tiles and more of them, keep long dimensions in the grid's x, and skip empty launches. "
        "max_registers= in @cuda.jit caps the registers. More device memory does not help."
    ),
    initialise=(
        "cuda.device_array, cuda.managed_array and shared arrays are not zeroed. Clear the array first, or check that "
        "the code which fills it covers every element."
    ),
)

_TRITON_ORDERS = (
    "Call tl.debug_barrier() before the atomic that releases the lock or sets the flag, so that the whole program has "
    'stored. Leave the atomics at their defaults, sem="acq_rel" and scope="gpu".'
)
TRITON = Vocabulary(
    has_threads=False,
    block="program",
    worker="program",
    unseen=("a wrong offset that stays inside its tensor's storage", "a wrong other= or a mask that excludes too much"),
    barrier="tl.debug_barrier()",
    warp_barrier="tl.debug_barrier()",
    fence='an atomic with sem="acq_rel"',
    block_fence='scope="cta"',
    atomic_add="tl.atomic_add",
    host_wait="stream.synchronize() or torch.cuda.synchronize()",
    stream_wait="event.record(stream) and stream.wait_event(event), or stream.wait_stream(other)",
    rounded_up="triton.cdiv(n, BLOCK)",
    guard="Check the grid and the strides against the tensor's shape, and pass mask= to the access.",
    widen_size=f"Compute sizes and offsets in 64 bits. {_WIDEN}",
    widen_index=f"Triton's program ids, ranges and small integer arguments have 32 bits. {_WIDEN}",
    null_pointer="An empty tensor's pointer is null, and so is a 0 in a table of pointers. Exclude it with mask=.",
    keep_alive="An address from data_ptr() does not keep its tensor alive. Hold the tensor until the launch.",
    align="Check each cast of a pointer, and each promise of tl.multiple_of or tl.max_contiguous.",
    fit_limits=(
        "For shared memory, use smaller blocks or a lower num_stages. A grid's second and third axes end at 65,535, "
        "so put the longest axis first."
    ),
    initialise=(
        "torch.empty does not clear its memory. Make what a kernel adds to, as with tl.atomic_add, with torch.zeros. "
        "Otherwise check that the grid and the masks of the kernel that fills it cover every element, or exclude the "
        "rest with mask=."
    ),
    device_scope='Leave the atomics at their default, scope="gpu".',
    widen_fence=_TRITON_ORDERS,
    release=_TRITON_ORDERS,
    acquire=_TRITON_ORDERS,
    own_elements=(
        "Check that the offsets use tl.program_id and the right strides, and that mask= tests every axis. If the "
        "values are meant to be combined, use tl.atomic_add."
    ),
    between_blocks=(
        "Programs run in any order, and tl.debug_barrier() holds only one. Store to another tensor, or split the work "
        "into two launches."
    ),
    within_block=(
        "A program's elements are spread over its warps, which do not wait for each other. Put tl.debug_barrier() "
        "between the two accesses, or store to another tensor."
    ),
)

_BY_LANGUAGE = {"numba": NUMBA, "triton": TRITON}


def vocabulary_of(language: str | None) -> Vocabulary:
    return _BY_LANGUAGE.get(language or "", CUDA)
