"""Tracebacks that show the user's own lines, where the frames between them would say nothing."""

from types import TracebackType

from kitlib.errors import KitlibError
from kitlib.reference.ownership import is_own_code

_COMPILERS = ("numba", "numba_cuda", "triton")


def shorten(error: BaseException | None) -> None:
    """For an interruption, or an error whose message says what is wrong. Any other may be a bug, and is left whole."""
    is_compilers = type(error).__module__.partition(".")[0] in _COMPILERS
    if error is None or not (is_compilers or isinstance(error, KeyboardInterrupt | KitlibError)):
        return
    error.__traceback__ = _own_frames(error.__traceback__)
    shorten(error.__cause__)


def _own_frames(entry: TracebackType | None) -> TracebackType | None:
    while entry and not is_own_code(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    if entry:
        entry.tb_next = _own_frames(entry.tb_next)
    return entry
