"""The probe that saves each page of global memory before a launch first writes it."""

from kitlib.running.cuda.saved_pages import PAGE_SHIFT
from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.ir import Value
from kitlib.running.engine.codegen.probes import Probe, ProbedAccess
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.syntax import U64


class PageSaver(Probe):
    def accessing(self, emitter: Emitter, access: ProbedAccess) -> None:
        if not _may_write_global(emitter, access):
            return
        assert access.site is not None
        cache = emitter.site_cache(access.site)
        page = access.address.to(U64) >> PAGE_SHIFT
        with emitter.code.when(~page.equals(cache["saved_page"]), is_rare=True):
            cache["saved_page"] = emitter.call_runtime("save_page", access.address, access.size)

    def accessed(self, emitter: Emitter, access: ProbedAccess, pointer: Value) -> None:
        """The next page is usually saved next. Fetched bit by bit meanwhile, it need not be waited for."""
        if _may_write_global(emitter, access):
            (pointer + (1 << PAGE_SHIFT)).prefetch()


def _may_write_global(emitter: Emitter, access: ProbedAccess) -> bool:
    is_elsewhere = access.site is None or declared_space(emitter.form.instruction) in ("shared", "local")
    return access.kind != "read" and not is_elsewhere
