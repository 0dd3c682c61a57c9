"""`sanitize` and `run`."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from kitlib.case import Case
from kitlib.errors import KitlibError
from kitlib.running import frontends, session, tracebacks
from kitlib.running.cuda import arguments, current
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.launch import dimensions
from kitlib.running.cuda.limits import GpuChoice
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.findings.policies import SuppressionFile, policy_of
from kitlib.running.findings.rows import case_of
from kitlib.running.processes import child, parent
from kitlib.running.session import Settings


class Run:
    """A `sanitize` block. Shown or printed, it gives its verdict."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._context = session.new_context(settings)
        self._exits: ExitStack | None = None

    @property
    def case(self) -> Case:
        """All that has happened in the block so far."""
        return case_of(self._context.log)

    def __enter__(self) -> "Run":
        if self._exits:
            raise KitlibError("This sanitize block has been entered before. Call kitlib.sanitize() for a new one.")
        with ExitStack() as exits:
            exits.enter_context(session.entered(self._context, is_block=True))
            exits.enter_context(frontends.installed())
            exits.enter_context(parent.watching(self._context, self._settings))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: Any) -> bool:
        if self._exits:
            self._exits.__exit__(*exception)
        tracebacks.shorten(exception[1])
        return exception[1] is not None and exception[1] is self._context.last_launch_error

    def __add__(self, other: "Case | Run") -> Case:
        return self.case + (other.case if isinstance(other, Run) else other)

    def __radd__(self, other: Case) -> Case:
        return other + self.case

    def __repr__(self) -> str:
        return repr(self._show())

    def _repr_html_(self) -> str:
        return self._show()._repr_html_()

    def _show(self) -> Case:
        """Keeps the Case, by which the verdict finds the block's variable, and names it in its hints."""
        self._shown = self.case
        return self._shown


def sanitize(
    backend: str = "cpu",
    device: GpuChoice = None,
    *,
    tools: Sequence[str] | None = None,
    timeout: float | None = None,
    max_steps: int | None = None,
    record: bool = False,
    strict: bool = False,
    suppress: SuppressionFile = None,
    sample: int | None = None,
    workers: int | None = None,
) -> Run:
    """Runs the GPU code of a `with` block, checked.

    Parameters
    ----------
    backend
        `"cpu"` for kitlib's engine, which needs no GPU, or `"gpu"` for a real GPU under compute-sanitizer.
    device
        A GPU's name, or a row of `case.devices`. Its memory size and launch limits apply.
    tools
        On the GPU, some of compute-sanitizer's tools. By default all four run.
    timeout
        On the GPU, a launch's limit in seconds.
    max_steps
        On the CPU, how many instructions a kernel may run with no thread finishing.
    record
        Whether to keep the code and the data of each launch that faults, for `replay`.
    strict
        Whether notes count as warnings, so that they fail the run.
    suppress
        A TOML file of findings that are accepted, each with its reason. The nearest `pyproject.toml` adds its own.
    sample
        On the CPU, run only this many blocks of each larger launch: the first, the last and a spread between them.
        The Case is then never clean.
    workers
        On the CPU, how many cores run the blocks of a large launch. By default all do. The Case is the same for any.

    Returns
    -------
    A context manager. Its `case` holds all that has happened in the block, and in the blocks inside it.

    Examples
    --------
    >>> fill = kitlib.Kernel.from_cuda("__global__ void fill(int* out) { out[threadIdx.x] = 1; }")
    >>> with kitlib.sanitize(device="Tesla T4") as run:
    ...     fill[1, 33](kitlib.empty(32, np.int32))
    >>> kitlib.status(run.case)
    'findings'
    """
    child.join()
    return Run(
        Settings(backend, device, tools, timeout, max_steps, record, policy_of(suppress, strict), sample, workers)
    )


def run(
    kernel: Any,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    *args: Any,
    shared: int = 0,
    backend: str | None = None,
    device: GpuChoice = None,
    tools: Sequence[str] | None = None,
    timeout: float | None = None,
    max_steps: int | None = None,
    blocks: Iterable[int | Sequence[int]] | None = None,
    record: bool = False,
    strict: bool = False,
    suppress: SuppressionFile = None,
    sample: int | None = None,
    workers: int | None = None,
) -> Case:
    """Launches a kernel once, checked. It may be called from several threads at once.

    Parameters
    ----------
    kernel
        A `Kernel`, or a function under `@cuda.jit`.
    grid, block
        One to three sizes each.
    *args
        The kernel's arguments. NumPy arrays are updated in place. For a `Kernel`, a tuple is a struct.
    shared
        The dynamic shared memory, in bytes.
    backend, device, tools, timeout, max_steps, sample, workers
        As for `sanitize`. With none of them, a launch inside a `sanitize` block takes that block's.
    blocks
        The only blocks to run, by number or as `(x, y, z)`, on the CPU. If any is left out, the Case is never clean.
    record
        Whether to keep the launch's code and data if it faults, for `replay`.
    strict, suppress
        As for `sanitize`. Those of a block around it hold too.

    Returns
    -------
    The Case of this launch. A `sanitize` block around it holds the launch too.

    Examples
    --------
    >>> fill = kitlib.Kernel.from_cuda("__global__ void fill(int* out) { out[threadIdx.x] = 1; }")
    >>> kitlib.run(fill, 1, 33, np.zeros(32, np.int32)).findings["thread_x"].tolist()
    [32]
    """
    child.join()
    settings = Settings(
        backend or "cpu", device, tools, timeout, max_steps, record, policy_of(suppress, strict), sample, workers
    )
    outer = current.find_context()
    is_part = outer is not None and backend in (None, outer.log.origin) and settings.is_default()
    context = session.part_of(outer, settings) if outer and is_part else session.new_context(settings)
    context.blocks = blocks
    try:
        with session.entered(context):
            _launch(context, kernel, dimensions("grid", grid), dimensions("block", block), shared, args)
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and not outer:
            # No Case is returned, and no block around holds one.
            error.__notes__ = [repr(case_of(context.log))]
        tracebacks.shorten(error)
        raise
    return case_of(context.log)


def _launch(context: Context, kernel: Any, grid: Any, block: Any, shared: int, args: Sequence[Any]) -> None:
    if isinstance(kernel, Kernel):
        arguments.launch(context, kernel, grid, block, args, shared=shared)
    elif type(kernel).__module__.startswith("numba_cuda_mlir"):
        from kitlib.running.frontends.numba import mlir

        with arguments.on_device(context, args) as values:
            mlir.launch(context, kernel, grid, block, shared, values)
    elif frontends.is_numba_kernel(kernel):
        with frontends.installed(), arguments.on_device(context, args) as values:
            kernel[grid, block, 0, shared](*values)
    elif frontends.is_triton_kernel(kernel):
        raise KitlibError("Triton chooses its own blocks. Write kernel[grid](...) inside `with kitlib.sanitize():`.")
    else:
        raise KitlibError(
            f"kitlib.run takes a kitlib.Kernel or a function under @cuda.jit, not a {type(kernel).__name__}"
        )
