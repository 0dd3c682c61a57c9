"""The errors that frameworks and programs print, as a table of patterns."""

import re
from typing import Any

from kitlib.case.reasons import Reason
from kitlib.readers.formats.app_log import any_error, clues, torch_oom
from kitlib.readers.formats.app_log.any_error import WORDING
from kitlib.readers.formats.app_log.clues import FILE, LIBRARY, LINE
from kitlib.readers.formats.app_log.nearby import add_error, extend_error, recent_error
from kitlib.readers.interpretation import UNKNOWN_ASSERTION
from kitlib.readers.line_patterns import LinePattern, LineReader, extends, ignores
from kitlib.readers.values import DIMENSIONS, SIZE, Fields, size
from kitlib.reference.error_codes import name_for_message

_DEVICE = r"(?P<device>\d+)"
_CODE = r"(?P<error_code>\d+)"
_DRIVER_NAME = r"(?P<error_name>CUDA_ERROR_\w+)"
_DRIVER_CALL = r"(?P<api>cu[A-Z]\w+)"
_REQUEST = rf"(?P<bytes>{SIZE})"
_EXACT_REQUEST = r"(?P<bytes>\d+)"
_BFC = rf"Allocator \(GPU_{_DEVICE}_bfc\) ran out of memory trying to allocate"
_BLENDER_WORDING = r"(?P<wording>[A-Z][\w -]*\w)"
_MINER_THREAD = rf"(?:(?:cudaminer|cuda-|cu-|GPU #){_DEVICE}\b.*?)?"
_GLUED_TEXT = re.compile(r"^[^/]*[^\x00-\x7f](?=[^/]*/[^/]+/)")
_OPEN_CONDITION = re.compile(r"Assertion(?: `[^`']*)?")


def _error(regex: str, **constants: Any) -> LinePattern:
    return LinePattern(regex, lambda reader, fields: add_error(reader, constants | fields))


def _out_of_memory(regex: str, **constants: Any) -> LinePattern:
    return _error(regex, kind="out_of_memory", **constants)


def _again(regex: str, within: int, **constants: Any) -> LinePattern:
    """The second message of a failure that prints two. It adds to the first, or stands for both."""

    def act(reader: LineReader, fields: Fields) -> None:
        first = reader.extend("findings", {}, within)
        if first and first is not reader.memory.get("told_twice") and constants.items() <= first.items():
            extend_error(reader, fields)
        else:
            first = add_error(reader, constants | fields)
        reader.memory["told_twice"] = first

    return LinePattern(regex, act)


def _blender(reader: LineReader, fields: Fields) -> None:
    name = name_for_message(fields["wording"].replace("_", " "), "driver")
    if name or "CUDA error" in reader.line.text:
        add_error(reader, fields | {"error_name": name})


def _assertion(reader: LineReader, fields: Fields) -> None:
    # The device prints in the middle of the program's own line, and no path starts with a sentence in another script.
    fields["file"] = _GLUED_TEXT.sub("", fields["file"])
    if reader.line.cut and _OPEN_CONDITION.fullmatch(fields["message"]):
        fields["message"] = UNKNOWN_ASSERTION
    add_error(reader, fields | {"kind": "device_assert"})


def _unsupported_gpu(reader: LineReader, fields: Fields) -> None:
    add_error(reader, {"error_name": "cudaErrorNoKernelImageForDevice", "severity": "warning"})
    capability = f"{fields['major']}.{fields['minor']}"
    reader.add("devices", {"numbering": "cuda", "name": fields.get("name"), "compute_capability": capability})


def _refused_at_start(reader: LineReader, fields: Fields) -> None:
    fields["free_bytes"] = size(f"{fields.pop('free')} GiB")
    add_error(reader, fields | {"kind": "out_of_memory", "reason": Reason.RESERVED_AT_START.value})


def _arena_full(reader: LineReader, fields: Fields) -> None:
    add_error(reader, clues.place(reader.line.text) | fields | {"kind": "out_of_memory"})


def _hint(reader: LineReader, fields: Fields) -> None:
    """Paddle explains the error above, and gives its place."""
    if recent_error(reader, within=2):
        extend_error(reader, clues.place(reader.line.text) | fields)
    else:
        any_error.failed_check(reader, fields)


def _torch_out_of_memory(reader: LineReader, fields: Fields) -> None:
    torch_oom.OutOfMemoryMessage(reader, add_error(reader, fields | {"kind": "out_of_memory"})).read()


def _cupy_out_of_memory(reader: LineReader, fields: Fields) -> None:
    if "held_bytes" in fields:
        reader.add("allocations", {"name": "CuPy", "state": "active", "bytes": fields.pop("held_bytes")})
    add_error(reader, fields | {"kind": "out_of_memory"})


def _more_of_error(reader: LineReader, fields: Fields) -> None:
    if recent_error(reader, within=2):
        extend_error(reader, fields)


def _xla_launch(reader: LineReader, fields: Fields) -> None:
    error = {"kernel": fields["kernel"], "error_name": fields.pop("error_name", None)}
    add_error(reader, error | {"launch_id": reader.add("launches", fields)["launch_id"]})


def _supported_architectures(reader: LineReader, fields: Fields) -> None:
    if finding := reader.extend("findings", {}, within=2):
        finding["message"] += f" {reader.matched}"


PATTERNS = [
    # Device code's assert(). On Windows it names no function.
    LinePattern(
        rf"(?P<file>\b[A-Za-z]:[\\/][^:]*|<[^>]+>|[^\s:|\]]+):{LINE}: (?:(?P<kernel>.+?): )??"
        rf"block: \[(?P<block>{DIMENSIONS})\], thread: \[(?P<thread>{DIMENSIONS})\],? "
        r"(?P<message>Assertion(?: .*? failed\.?|.*))",
        _assertion,
    ),
    # Paddle's names no thread.
    LinePattern(rf"Error: {FILE}:{LINE} (?P<message>Assertion `.*` failed\..*)", _assertion),
    # NCCL and ONNX Runtime, whose message ends like a line of code
    LinePattern(rf"^.*(?i:CUDA|{LIBRARY}) failure \d+:? '?\w.*", any_error.failed_check),
    # A failed check quotes its code too.
    LinePattern(
        r"^.*(?:Check failed: |\b[Aa]ssertion ['`]).*== ?(?:cudaSuccess|CUDA_SUCCESS).*", any_error.failed_check
    ),
    # Source code and advice, which name errors that did not happen
    ignores(r'^.*(?:[)\]"\w];\s*(?://.*|\\)?$|%[sd]\b|\bcase \w+:|\breturn ").*'),
    # The name of a test
    ignores(r"^.*(?:\S::test\w*\[\S+\](?: (?:PASSED|SKIPPED|XFAIL|FAILED)|$)|\[ *(?:RUN|OK) *\] ).*"),
    ignores(r"^(?://|/\*|#(?:define|if|include) ).*"),
    ignores(r'^(?:raise \w[\w.]*\(|assert "|if .*:$|print\().*'),
    ignores(r"^.*(?:[=!]= ?(?:cudaError|CUDA_ERROR)|_ERROR_\w+ += \d|Search for .cudaError).*"),
    # PyTorch
    LinePattern(r"(?P<message>CUDA out of memory\. Tried to.*)", _torch_out_of_memory),
    LinePattern(rf"(?P<message>Tried to allocate {SIZE}(?: \(|\. )GPU .*)", _torch_out_of_memory),
    LinePattern(r"Error: (?P<message>(?:CUDA out of memory|Allocation on device).*)", _torch_out_of_memory),
    # ComfyUI prints the message without the exception's name.
    LinePattern(
        r"(?:^|[:*!\]-] +)(?P<message>Allocation on device(?: \d+ would exceed.*| This error means.*|$))",
        _torch_out_of_memory,
    ),
    _error(r"Error: (?P<message>No CUDA GPUs are available)", error_name="cudaErrorNoDevice"),
    LinePattern(
        r"(?:(?:^|Warning: +)(?P<name>\w[\w .-]*) with )?"
        r"CUDA capability sm_(?P<major>\d+)(?P<minor>\d)[af]? is not compatible",
        _unsupported_gpu,
    ),
    LinePattern(r"The current PyTorch install supports CUDA capabilities .*", _supported_architectures),
    _error(r"The NVIDIA driver on your system is too old", error_name="cudaErrorInsufficientDriver"),
    # TensorFlow and JAX
    _out_of_memory(rf"{_BFC} {_REQUEST}.*not a failure", severity="warning"),
    _out_of_memory(rf"{_BFC} \S+ \(rounded to {_EXACT_REQUEST}\)"),
    _out_of_memory(rf"(?:{_BFC}|\] Ran out of memory trying to allocate)(?: {_REQUEST})?"),
    _out_of_memory(rf"[Ff]ailed to allocate \S+ \({_EXACT_REQUEST} bytes\) from device(?:.*{_DRIVER_NAME})?"),
    _out_of_memory(rf"Failed to allocate request for \S+ \({_EXACT_REQUEST}B\) on device ordinal {_DEVICE}"),
    _out_of_memory(rf"(?i:resource.?exhausted\w*): Out of memory (?:while trying to )?allocat\w+(?: {_REQUEST})?"),
    _out_of_memory(rf"Allocator \((?:gpu|cuda)_host_bfc\) ran out of memory trying to allocate(?: {_REQUEST})?"),
    _again(rf"could not allocate pinned host(?: memory)? of size: {_EXACT_REQUEST}", within=2, kind="out_of_memory"),
    ignores(r"OOM when allocating tensor .* by allocator (?:cpu|mklcpu|\w+_host_bfc)"),
    _out_of_memory(rf"OOM when allocating tensor (?:with|of) shape(?:.*GPU:{_DEVICE})?"),
    _out_of_memory(r"ResourceExhaustedError:.* failed to allocate memory"),
    _out_of_memory(rf"gpu_async_{_DEVICE} cuMemAllocAsync failed to allocate {_EXACT_REQUEST} bytes.*"),
    LinePattern(
        r"Reported by CUDA: Free memory/Total memory: (?P<free_bytes>\d+)/(?P<total_bytes>\d+)", _more_of_error
    ),
    LinePattern(
        r"Failed to launch CUDA kernel: (?P<kernel>[^\s;]+)(?: with|;) block dim\w+: (?P<block_dim>[\dx]+)"
        r"(?: and|;) grid dim\w+: (?P<grid_dim>[\dx]+)(?:.*shared memory size: (?P<shared_bytes>\d+))?"
        rf"(?:.*{_DRIVER_NAME})?",
        _xla_launch,
    ),
    # vLLM
    LinePattern(
        rf"Free memory on device (?:cuda:{_DEVICE} )?\((?P<free>[\d.]+)/(?P<total_bytes>[\d.]+ GiB)\) on startup"
        rf" is less than desired GPU memory utilization \([\d.]+, {_REQUEST}\)",
        _refused_at_start,
    ),
    _out_of_memory(r"Error: (?:No available memory for the cache blocks|.* larger than .* KV cache)"),
    # ONNX Runtime
    LinePattern(
        rf"^.*(?:Failed to allocate memory for requested buffer of size|is smaller than requested bytes of)"
        rf" {_EXACT_REQUEST}",
        _arena_full,
    ),
    # TensorRT
    _again(
        rf"Requested amount of (?:GPU )?memory \({_REQUEST}\) could not be allocated", within=3, kind="out_of_memory"
    ),
    _out_of_memory(rf"(?:\[{FILE}::(?P<function>[^\]]+)::{LINE}\] )?Error Code 2: OutOfMemory"),
    # Paddle
    _out_of_memory(
        rf"Out of memory error on GPU {_DEVICE}\. Cannot allocate {_REQUEST}"
        rf"(?:.*available memory is only (?P<free_bytes>{SIZE}))?"
    ),
    LinePattern(r"^\[Hint: '(?P<error_name>\w+)'\..*", _hint),
    # CuPy, Numba, PyCUDA and Julia
    LinePattern(
        rf"OutOfMemoryError: [Oo]ut of memory (?:to allocate|allocating)(?: {_REQUEST})?"
        rf"(?: \(allocated so far: (?P<held_bytes>{SIZE}))?",
        _cupy_out_of_memory,
    ),
    _error(rf"\[(?:{_CODE}|CUresult\.\w+)\] Call to {_DRIVER_CALL} results in {_DRIVER_NAME}?"),
    _error(rf"Error at driver init: Call to {_DRIVER_CALL} results in {_DRIVER_NAME} \({_CODE}\)"),
    _out_of_memory(rf"Out of GPU memory trying to allocate {_REQUEST}"),
    _error(rf"pycuda\.[\w.]+: {_DRIVER_CALL} failed: (?P<wording>[\w -]*\w)"),
    # RMM
    _out_of_memory(rf"\[Upstream {_EXACT_REQUEST}B\]\[FAILURE"),
    _again(
        rf"(?:bad_alloc|out_of_memory): (?:RMM failure|CUDA error \(failed to allocate {_REQUEST}\))"
        rf"(?: at: ?{FILE}:{LINE})?",
        within=100,
        kind="out_of_memory",
    ),
    extends("findings", rf"\(failed to allocate {_REQUEST}\)", within=0),
    _out_of_memory(rf"out_of_memory: CUDA error at: ?{FILE}(?::{LINE})?$"),
    _out_of_memory(rf"RMM error encountered at: {FILE}:{LINE}: \d+ RMM_ERROR_OUT_OF_MEMORY"),
    # Triton
    _error(
        rf"out of resource: (?:(?P<space>shared) memory, Required: {_EXACT_REQUEST},|[\w ]+,? Required)",
        error_name="cudaErrorLaunchOutOfResources",
    ),
    # llama.cpp
    _error(rf"allocating {_REQUEST} on device {_DEVICE}: (?P<api>\w+) failed: (?P<wording>.+)"),
    _again(rf"failed to allocate CUDA{_DEVICE} buffer of size {_EXACT_REQUEST}", within=2, kind="out_of_memory"),
    extends("findings", rf"current device: {_DEVICE}(?:, in function (?P<function>\S+) at {FILE}:{LINE})?", within=3),
    # Blender
    LinePattern(rf"CUDA error at {_DRIVER_CALL}: {_BLENDER_WORDING}", _blender),
    LinePattern(
        rf"(?:^|: |\| ){_BLENDER_WORDING} in (?:{_DRIVER_CALL}\(|CUDA queue )(?:.*(?:, line |\({FILE}:){LINE})?",
        _blender,
    ),
    LinePattern(rf"Failed to \w+ CUDA context \({_BLENDER_WORDING}\)", _blender),
    _out_of_memory(r"System is out of GPU (?:and shared host )?memory"),
    # Miners
    _error(rf"GPU #?{_DEVICE}: (?P<message>{WORDING})(?: +{FILE} line {LINE})?"),
    extends("findings", rf"^(?:{FILE}|(?P<function>\w+)) line {LINE}$", within=2),
    _out_of_memory(rf"GPU #?{_DEVICE}: (?:FATAL: )?[Ff]ailed to allocate (?:device |GPU )?memory"),
    _error(rf'thread #\d+ failed with error <(?P<function>[^>]+)>:{LINE} "{WORDING}'),
    _error(
        rf"{_MINER_THREAD}(?i:CUDA) error in func '?(?P<function>[^' ]+)'? at line {LINE}"
        r"(?: calling (?P<api>\w+).*? with error| ?:?) (?P<wording>[^.]+)"
    ),
    _again(rf"{_MINER_THREAD}Error CUDA mining: (?P<wording>.+)", within=2),
    _error(rf'\[CUDA\] Error gpu {_DEVICE}: <(?:(?P<function>\w+)|(?P<file>[^>]+))>:{LINE}(?: "{WORDING})?'),
    _again(r"\[CUDA\] Error: (?P<wording>.+)", within=4),
    # Checks that print the error's text on a second line
    _error(r"^(?P<api>cuda[A-Z]\w+) returned (?P<error_code>[1-9]\d*)$"),
    _error(rf"^CUDA (?:Runtime Error|error) at: {FILE}:{LINE}$"),
    _again(rf"^-> {WORDING}", within=1),
    _again(rf"^{WORDING} (?P<api>cuda[A-Z]\w+)\(", within=1),
]
