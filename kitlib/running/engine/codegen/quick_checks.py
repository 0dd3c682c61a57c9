"""How a kernel reaches access/quick_paths.py, and the reads that it passes by itself."""

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.ir import RecordView, Value
from kitlib.running.engine.native.library import library
from kitlib.running.engine.state.sites import ACCESS_SIZES, AccessKind
from kitlib.running.ptx.syntax import S64, U64

_READS = {"first": "first_read", "shared": "shared_read", "input": "input_read", "later": "later_read"}
_CHECKS: dict[int, dict[str, str]] = {
    AccessKind.READ: _READS,
    AccessKind.READ_ONLY: _READS | {"shared": "later_read_only", "later": "later_read_only"},
    AccessKind.WRITE: {"first": "first_write", "shared": "shared_write", "later": "later_write"},
}


def has_quick_checks(kind: int, size: int) -> bool:
    return kind in _CHECKS and size in ACCESS_SIZES


def quick_checks(kind: int, size: int) -> dict[str, int]:
    """Their addresses, by the SiteRecord's fields."""
    return {f"{use}_check": library("checks").address(f"{check}_{size}") for use, check in _CHECKS[kind].items()}


def check_quickly(emitter: Emitter, address: Value, number: int) -> Value:
    """Gives the host address of an ordinary access by the site `number`.

    A read of an input or of a saturated granule leaves no trace in the shadow, so it needs no call.
    """
    code = emitter.code
    site = emitter.symbols.sites[number]
    cache = emitter.site_cache(number)
    if site.kind == AccessKind.WRITE:
        return _call_check(emitter, cache, address)

    passed, admitted, checked, done = (code.new_label() for _ in range(4))
    offset = address - cache["base"]
    granule = offset.intrinsic("fshr", offset, site.size.bit_length() - 1)  # as intrinsics.exact_quotient
    with code.usually(granule < cache["input_granules"]):
        code.leave(f"br label %{passed}")
    with code.usually(granule < cache["saturable_granules"]), code.usually(_is_saturated(emitter, cache, granule)):
        code.fall_into(passed)
        data = _admit(cache, offset.to(S64))
        code.fall_into(admitted)
        code.leave(f"br label %{done}")
    found = _call_check(emitter, cache, address)
    code.fall_into(checked)
    code.fall_into(done)
    return code.emit(U64, f"phi i64 [{data.name}, %{admitted}], [{found.name}, %{checked}]")


def _call_check(emitter: Emitter, cache: RecordView, address: Value) -> Value:
    arguments = ", ".join(map(str, (emitter.worker.address, emitter.thread.address, address, cache.address)))
    return emitter.code.emit(U64, f"call i64 {cache['check'].pointer()}({arguments})")


def _is_saturated(emitter: Emitter, cache: RecordView, granule: Value) -> Value:
    """As shadow_words.is_saturated."""
    worker = emitter.worker
    second = (cache["second_priors"] + granule * 8).load(S64)
    return ((second - worker["saturation_mark"]) & worker["saturation_bits"]).equals(0)


def _admit(cache: RecordView, offset: Value) -> Value:
    """Counts the access as counts.count does, and gives its host address."""
    cache["occurrences"] += 1
    cache["max_offset"] = offset.maximum(cache["max_offset"])
    with offset.code.when(offset < cache["min_offset"], is_rare=True):
        cache["min_offset"] = offset
    return offset + cache["data"]
