"""Notices a launch that stores a NaN, and walks back from that to where it was made."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.accessed_bytes import SMALL_BYTES
from kitlib.running.cuda.launch import Launch
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.overwritten import Overwritten
from kitlib.running.cuda.results import Result
from kitlib.running.cuda.saved_pages import PAGE
from kitlib.running.debugger import buffers, flow, values
from kitlib.running.debugger.arrays import Array
from kitlib.running.debugger.faults import optional
from kitlib.running.debugger.launches import Launches
from kitlib.running.debugger.logs import Access, Log, Node
from kitlib.running.debugger.origins import Origins, Value
from kitlib.running.debugger.stories import Rerun
from kitlib.running.debugger.tracer import NOT_PRIVATE, Kind
from kitlib.running.debugger.values import FLOATS
from kitlib.running.findings.facts import Finding
from kitlib.running.parallel import in_pieces
from kitlib.running.places import Place, Trace
from kitlib.running.ptx.accesses import declared_space
from kitlib.running.ptx.analysis import value_types
from kitlib.running.ptx.analysis.def_use import DefUse
from kitlib.running.ptx.notes import SIZES, Code
from kitlib.running.replay.inputs import Inputs
from kitlib.running.replay.recording import Recording

_SEARCHES_A_KERNEL = 8
"""Each runs a launch again, and once a NaN is made it is often in every launch that follows."""
_MOST_VALUES = 100_000
_DTYPES = {code: np.dtype(code) for code in ("float32", "float64")}
_LAST_NUMBERS = {"e4m3": 0x7E, "e5m2": 0x7C, "bfloat16": 0x7F80, "float16": 0x7C00}
"""Of the floats that NumPy lacks or is slow with: the highest bits, but for the sign, that are no NaN."""


class Float(NamedTuple):
    """One number among the bytes of an entry."""

    value: Value
    code: Code

    @property
    def number(self) -> float:
        thread, position, mask = self.value.node
        return float(values.number(thread.values[position] >> 8 * ((mask & -mask).bit_length() - 1), self.code))

    @property
    def line(self) -> tuple[str, int]:
        return self.value.node.thread.line(self.value.node.position)

    @property
    def has_lost_line(self) -> bool:
        thread, position, _ = self.value.node
        return thread.point(position).instruction.has_lost_line


class Origin(NamedTuple):
    nan: Float
    """Where the NaN was made or, if it came with the inputs, loaded."""
    first: Float
    """That again, or likewise the infinity behind it."""


def first_stored_nan(rerun: Rerun) -> tuple[Access, int, Code] | None:
    """The write of it, the mask of its bytes, and its type. One that the launch overwrites does not count."""
    for array in {array.buffer.address: array for array in rerun.own.arrays.all() if array.buffer}.values():
        buffer = array.buffer
        if buffer and buffer.is_output and (array.code is None or array.code in FLOATS):
            start, stop = buffer.kept or (0, buffer.size)
            logs = buffers.writes_by_window(rerun, buffer.address + start, stop - start)
            if found := next(filter(None, (_first_nan_in(log, array) for log in logs)), None):
                return found
    return None


def _first_nan_in(log: Log, array: Array) -> tuple[Access, int, Code] | None:
    entries, execution = log.entries, log.execution
    found = []
    for number in np.unique(entries["point"]).tolist():
        point = execution.build.points[number]
        if (code := execution.arrays.type_of(array, point.instruction)) in FLOATS:
            rows = np.flatnonzero((entries["point"] == number) & (entries["place"] == NOT_PRIVATE))
            for start in range(0, point.size - SIZES[code] + 1, SIZES[code]):
                is_nan = np.isnan(values.from_words(entries["value"][rows] >> 8 * start, code))
                found += [(row, start, code) for row in rows[is_nan][:_MOST_VALUES].tolist()]
    for row, start, code in sorted(found):
        address = int(entries["address"][row])
        mask = (1 << SIZES[code]) - 1 << start
        last, _ = log.writers(address, mask)[0]
        if not np.isfinite(values.number(last.value >> 8 * max(address + start - last.address, 0), code)):
            return next(access for access in log.accesses(address) if access.row == row), mask, code
    return None


def origin_of(launches: Launches, rerun: Rerun) -> Origin | None:
    """Of the first NaN that a launch stores."""
    if not (stored := first_stored_nan(rerun)):
        return None
    access, mask, code = stored
    origins = Origins(launches)
    written = origins.written(rerun, access, mask)
    if not written:
        return None
    nan = _follow(origins, Float(written[0], code), np.isnan)
    first = _follow(origins, nan, np.isinf)
    # A library's logarithm of a negative number makes its NaN from a constant infinity, which tells the user nothing.
    is_incidental = first.line == nan.line and not _is_load(first) and not origins.sources(first.value)
    return Origin(nan, nan if is_incidental else first)


def _follow(origins: Origins, start: Float, is_wanted: np.ufunc) -> Float:
    """Back through such values, to the first."""
    current = start
    for _ in range(_MOST_VALUES):
        earlier = next((each for each in _floats_behind(origins, current) if is_wanted(each.number)), None)
        if earlier is None:
            break
        current = earlier
    return current


def _floats_behind(origins: Origins, number: Float) -> Iterator[Float]:
    """Bits that an instruction only moves keep their type."""
    thread, position, _ = number.value.node
    point = thread.point(position)
    is_product = point.kind == Kind.RESULT and value_types.is_product(point.instruction)
    kind = value_types.source_type(point.instruction) if point.kind == Kind.RESULT else None
    if kind and kind.kind in "su" and point.instruction.opcode == "cvt":
        return
    for rerun, node in origins.sources(number.value):
        if _is_integer(node):
            continue
        code = value_types.code_of(kind) if kind and kind.kind == "f" else number.code
        if is_product:
            code = value_types.matrix_type(point.instruction, node.thread.point(node.position).register)
        whole = (1 << SIZES[code]) - 1
        for start in range(0, node.mask.bit_length() if code in FLOATS else 0, SIZES[code]):
            if node.mask >> start & whole == whole:
                yield Float(Value(rerun, node._replace(mask=whole << start)), code)


def _is_integer(node: Node) -> bool:
    """Libraries build floats from exponents, whose bits may look like anything."""
    while (point := node.thread.point(node.position)).instruction.opcode == "mov" and (copied := flow.sources(node)):
        node = copied[0]
    kind = value_types.result_type(point.instruction)
    opcode = point.instruction.opcode
    # To shift by 16 is how a bfloat16 becomes a float.
    is_arithmetic = opcode in ("add", "sub", "mul", "mad") or (opcode == "shl" and point.instruction.operands[-1] != 16)
    return point.kind == Kind.RESULT and is_arithmetic and kind is not None and kind.kind != "f"


class NanWatch:
    """Looks at what each launch has written, and notes a NaN that it made."""

    def __init__(self, searches: bool = True) -> None:
        """A search runs the launch again on the engine. Without one, it only tells `first_nan` where to look."""
        self._most_searches = _SEARCHES_A_KERNEL if searches else 0
        self._searches: Counter[Kernel] = Counter()

    def __call__(self, launch: Launch, result: Result, inputs: Inputs) -> None:
        inputs.may_store_nan = _may_store_nan(launch.kernel, result)
        if not inputs.may_store_nan or self._searches[launch.kernel] >= self._most_searches:
            return
        self._searches[launch.kernel] += 1
        with optional(launch), closing(Rerun(0, inputs.recording(), list)) as rerun:
            origin = origin_of(Launches({}), rerun)
            if origin and not _has_loaded_one(origin.nan):
                has_lost_line = any(each.has_lost_line for each in origin)
                exact = _note_with_names(launch, rerun.recording, inputs) if has_lost_line else None
                result.findings.append(exact or _note(launch, rerun, origin))


def _note_with_names(launch: Launch, recording: Recording, inputs: Inputs) -> Finding | None:
    """An optimiser drops the line of what it moves. The build with names keeps it, but takes a compile."""
    with closing(Rerun(0, recording, inputs.compile_named)) as rerun:
        origin = origin_of(Launches({}), rerun)
        return _note(launch, rerun, origin) if origin and math.isnan(origin.nan.number) else None


def _is_load(number: Float) -> bool:
    return number.value.node.thread.point(number.value.node.position).kind == Kind.READ


def _has_loaded_one(nan: Float) -> bool:
    """A library's function may answer a NaN with a constant one, which then looks new."""
    thread, position, _ = nan.value.node
    steps = (step for step in nan.value.story.steps.having(["load"]) if step.time <= thread.time(position))
    return _is_load(nan) or any(step.thread == thread.number and step.value != step.value for step in steps)


def _note(launch: Launch, rerun: Rerun, origin: Origin) -> Finding:
    block, index = rerun.where(origin.nan.value.node.thread.number)
    message = "This line made a NaN that the launch stored"
    if origin.first != origin.nan:
        verb = "loaded" if _is_load(origin.first) else "made"
        message += f". It came from an infinity that line {origin.first.line[1]} {verb}"
    place = Place(launch.kernel.name, *origin.nan.line)
    trace = Trace(place, (place,), launch.stack)
    return Finding("other", message, trace=trace, severity="info", reason=Reason.MADE_NAN, thread=index, block=block)


class _FloatStores:
    """The types of the floats that a kernel stores, by the parameter, or else by the line."""

    def __init__(self, kernel: Kernel) -> None:
        pointers = (each for each in kernel.parameters if each.type.endswith("*"))
        self.by_parameter = {each.name: values.element_type(each.type[:-1])[0] for each in pointers}
        self.by_line: dict[tuple[str, int], Code] = {}
        def_use = DefUse(kernel.reach.functions)
        for step in def_use.function_of:
            is_store = step.opcode in ("st", "atom", "red") or "store" in step.modifiers
            if is_store and declared_space(step) in ("global", "generic"):
                kind = value_types.moved_type(def_use, step)
                if kind and kind.kind == "f":
                    self.by_line[kernel.module.source.line_of(step)] = value_types.code_of(kind)


def _may_store_nan(kernel: Kernel, result: Result) -> bool:
    if (stores := kernel.compiled.get(_FloatStores)) is None:
        stores = kernel.compiled[_FloatStores] = _FloatStores(kernel)
    outputs = {}
    for group in result.counts.groups if result.counts else ():
        if group.access != "read" and (target := group.target) and target.buffer:
            code = stores.by_parameter.get(target.name) or stores.by_line.get((group.file, group.line))
            if code in FLOATS:
                outputs[target.buffer] = code
    for buffer, code in outputs.items():
        for part in _written_pages(buffer, result.overwritten):
            if _holds_nan(part, code, result.workers):
                return True
    return False


def _written_pages(buffer: Buffer, overwritten: Overwritten | None) -> list[np.ndarray]:
    """In runs, which may have short gaps."""
    if buffer.size <= SMALL_BYTES or not overwritten or overwritten.bytes_of(buffer) >= buffer.size:
        return [buffer.data]
    pages = np.sort(overwritten.pages_of(buffer)["page"])
    runs = np.split(pages, np.flatnonzero(np.diff(pages) > 8) + 1)
    return [buffer.data[run[0] * PAGE : (run[-1] + 1) * PAGE] for run in runs if len(run)]


def _holds_nan(data: np.ndarray, code: Code, workers: int) -> bool:
    if code in _DTYPES:
        return math.isnan(_largest(data, _DTYPES[code], workers))
    signed, unsigned = (_largest(data, np.dtype(f"{kind}{SIZES[code]}"), workers) for kind in "iu")
    sign = 1 << 8 * SIZES[code] - 1
    return signed > _LAST_NUMBERS[code] or unsigned > sign + _LAST_NUMBERS[code]


def _largest(data: np.ndarray, dtype: np.dtype, workers: int) -> float:
    """A NaN, if there is one."""
    excess = len(data) % dtype.itemsize
    numbers = (data[:-excess] if excess else data).view(dtype)
    if len(data) > SMALL_BYTES:
        numbers = np.array(in_pieces(np.maximum.reduce, numbers, workers=workers))
    # This starts sooner than a reduction, but it copies an array that is read-only.
    return numbers.item(numbers.argmax()) if len(numbers) else 0
