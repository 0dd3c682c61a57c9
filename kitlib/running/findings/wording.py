"""Puts facts into words, once, in the vocabulary of the kernel's language."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kitlib.case.reasons import Reason
from kitlib.case.schema import ABSENT_LANE, HOST_STREAM, RETURNED_LANE
from kitlib.readers.interpretation import of_condition
from kitlib.reference.vocabularies import CUDA, Vocabulary
from kitlib.running.cuda.launch import Dimensions, Launch
from kitlib.running.cuda.memory.buffers import Kind
from kitlib.running.cuda.memory.descriptors import Geometry
from kitlib.running.cuda.tensors import Layout, TensorArgument
from kitlib.running.findings import facts
from kitlib.running.findings.facts import Access, Fact, Side, Target
from kitlib.running.ptx.index_checks import Subscript
from kitlib.units import MIB, plural

Columns = dict[str, Any]

_NEAR_NULL = MIB
_TOOLS = {"uninitialized_read": "initcheck", "barrier": "synccheck", "hang": "synccheck", "race": "racecheck"}
_VERBS = {"read": "loads", "write": "stores to", "atomic": "updates"}
_PASSES = ". A flag or a lock passes between them, but"
_UNORDERED = "Race on {memory}: nothing orders {sides}"

_RACES: dict[Reason | None, str] = {
    None: _UNORDERED,
    Reason.UNORDERED_STREAMS: _UNORDERED,
    Reason.MISSING_RELEASE: f"{_UNORDERED}{_PASSES} no fence comes before it is set",
    Reason.MISSING_ACQUIRE: f"{_UNORDERED}{_PASSES} no fence comes after it is read",
    Reason.AFTER_RELEASE: f"{_UNORDERED}{_PASSES} the first comes after that is handed over",
    Reason.NARROW_SCOPE: _UNORDERED + ", which are in different {block}s while one is atomic only in its own",
    Reason.SAME_VALUE: f"{_UNORDERED}, but they write the same value",
    Reason.PEEK_BEFORE_ATOMIC: f"{_UNORDERED}, but the read only peeks before an atomic of its own",
    Reason.ASYNC_COPY: "Race on {memory}: {second} comes before the asynchronous copy on line {line} is waited for",
    Reason.ACROSS_CLUSTER: f"{_UNORDERED}, which are in different blocks of a cluster",
    Reason.LOAD_IN_FLIGHT: "Race on {memory}: {second} comes before the bulk copy on line {line} has completed",
    Reason.STAGE_IN_USE: "Race on {memory}: {second} is a bulk copy, and nothing makes it wait for {first}",
    Reason.UNORDERED_COPY: f"{_UNORDERED}, of which the first is a bulk copy",
    Reason.STORE_IN_FLIGHT: "Race on {memory}: {second} comes before the bulk copy on line {line} is waited for",
    Reason.PRODUCT_IN_FLIGHT: "Race on {memory}: {second} comes before the wgmma on line {line} is waited for",
    Reason.MISSING_PROXY_FENCE: "Race on {memory}: {second} is asynchronous, and no proxy fence follows {first}",
    Reason.BEFORE_DEPENDENCY: "Race on {memory}: {second} does not wait for an earlier kernel, and so for {first}",
    Reason.READ_ONLY_CACHE: (
        "Race on {memory} between {sides}: the read goes through the read-only cache, which need not see any write of "
        "the same launch"
    ),
    Reason.LAST_BLOCK: (
        "{memory} passes from {first} to {second} with no fence after the counter that picks the last to arrive. That "
        "works on today's GPUs, but {fence} there would make it certain"
    ),
}

_SENTENCES: dict[type[Fact], str] = {
    facts.Finding: "{message}",
    facts.LocalAtomic: "An atomic on a local variable: only global and shared memory take one",
    facts.BadDeviceFree: "free() of a pointer that malloc() did not give, or that was freed before",
    facts.UnusedGridAxis: (
        "The kernel indexes {target.name} by the grid's {axis} axis, but the launch has one thread along {axis}, and "
        "wrote at most {written_bytes:,} of its {target.size:,} bytes"
    ),
    facts.BadBarrierNumber: "A block has barriers 0 to 15, and no barrier {number}",
    facts.BadBarrierCount: "A barrier's count must be a positive multiple of 32 threads, not {count}",
    facts.UnequalBarrierCounts: "This barrier counts {count} threads, but other warps gave it another count",
    facts.OutsideMask: "The calling thread is not in its own mask, {mask:#010x}",
    facts.PartialWarp: "A tensor-core instruction needs its whole warp, but only the lanes {lanes:#010x} run it",
    facts.FailedAssertion: "Assertion `{condition}` failed",
    facts.BadCall: "Call or jump through a pointer that leads to no such code",
    facts.StepLimit: (
        "Stopped in this loop after {max_steps:,} steps with no thread finishing; the rest was not checked. If the "
        "kernel does end, raise max_steps."
    ),
    facts.EngineLimit: "The launch outgrew the CPU engine's tables; the rest was not checked. Try a smaller one.",
    facts.WaitsForOthers: (
        "This loop waits for memory that only the host, another stream or a block that is not run could change. The "
        "CPU engine runs none of those meanwhile, so the rest was not checked."
    ),
}
"""Of the facts whose fields need no more than filling in."""

_FATES: dict[Reason | None, str] = {
    Reason.REACHES_MEMORY: ". It reaches global memory on line {}",
    Reason.REACHES_ADDRESS: ". It reaches an address on line {}",
    Reason.REACHES_BRANCH: ". It decides a branch on line {}",
    Reason.REACHES_CALL: ". It reaches a call on line {}",
    Reason.NEVER_USED: ". It is never used",
}
_HARMLESS_GAPS: dict[Reason | None, str] = {
    Reason.SCATTERED: ". It is filled where an atomic or the data says, so only a part may be meant for use",
    Reason.PADDING: ". Each element has the same gap, as a struct's padding is",
}

_TEXTURE_MEMORY = {
    Geometry.BUFFER: "linear memory, which only tex1Dfetch reads",
    Geometry.LINE: "a 1D array",
    Geometry.PLANE: "a 2D array or pitched memory",
    Geometry.VOLUME: "a 3D array",
    Geometry.LAYERED_LINE: "a layered 1D array",
    Geometry.LAYERED_PLANE: "a layered 2D array",
    Geometry.CUBE: "a cubemap",
    Geometry.LAYERED_CUBE: "a layered cubemap",
}


def message_of(fact: Fact, launch: Launch | None = None) -> str:
    """`launch` is the one whose result holds the fact."""
    if not launch or launch.vocabulary.has_threads or fact.block is None or isinstance(fact, facts.StreamRace):
        return _sentence(fact, launch)
    if element := _element_of(fact, launch):
        return _of_element(fact, element, launch)
    return f"{_sentence(fact, launch)}, in {_program(fact.block, launch)}"


def columns_of(fact: Fact, launch: Launch | None) -> Columns:
    """Its message, and the columns of `case.findings` that only some facts fill."""
    columns = {"message": message_of(fact, launch), "tool": fact.tool or _TOOLS.get(fact.kind, "memcheck")}
    if launch and (element := _element_of(fact, launch)):
        return columns | _particulars(fact) | _element_columns(fact, element)
    return columns | _particulars(fact)


def in_telling_order(found: Sequence[Fact], launch: Launch) -> Sequence[Fact]:
    """A program's elements are dealt out to threads far apart, so the first thread to fault seldom has the first
    element past the end. Several threads may have copies of one element, which is told once."""
    if launch.vocabulary.has_threads:
        return found
    lines: dict[object, int] = {}

    def rank(fact: Fact) -> tuple[int, int]:
        line = lines.setdefault((fact.kind, fact.trace.place), len(lines))
        return line, abs(fact.access.offset or 0) if fact.access and not fact.hazards else 0

    by_element: dict[object, Fact] = {}
    for fact in found:
        is_of_element = not fact.hazards and _element_of(fact, launch)
        key = (fact.kind, fact.severity, fact.trace, fact.block, fact.access) if is_of_element else id(fact)
        by_element.setdefault(key, fact)
    return sorted(by_element.values(), key=rank)


def _sentence(fact: Fact, launch: Launch | None) -> str:
    if template := _SENTENCES.get(type(fact)):
        return template.format_map(vars(fact))
    match fact:
        case facts.SanitizerReport():
            return _sanitizer_report(fact)
        case facts.CompilerWarning(variable=variable, reason=Reason.USED_BEFORE_SET):
            return f"The compiler warns that {variable} is used before it is set"
        case facts.CompilerWarning(variable=variable):
            return f"The compiler warns that host code writes {variable}, which is in the device's memory"
        case facts.InvalidAccess():
            return _invalid_access(fact)
        case facts.HostOverrun(access=Access(size=int() as size, target=Target() as target, offset=offset)):
            return (
                f"Before this point, host code wrote {plural(size, 'byte')} at offset {offset:,} of {target.name}, "
                f"which has {plural(target.size, 'byte')}"
            )
        case facts.MisalignedAccess():
            return f"Misaligned {_access(fact)}"
        case facts.UnwrittenRead():
            return f"Uninitialised {_access(fact)}: nothing has written it{_fate(fact)}"
        case facts.AbsentLane(lane=lane, has_left=has_left):
            absence = "has returned" if has_left else "takes no part"
            return f"A shuffle reads lane {lane}, which {absence}, so the value is undefined{_fate(fact)}"
        case facts.UnwrittenCopy():
            return _unwritten_copy(fact)
        case facts.NegativeIndex(subscript=subscript):
            return f"{_subscript(subscript)}: the computed index is negative, so it counts from the end"
        case facts.AbsentBlock(reason=reason):
            state = "may have left" if reason == Reason.BLOCK_HAS_LEFT else "need not have started"
            return f"Invalid {_access(fact)} in another block of the cluster, which {state}"
        case facts.RankPastCluster(rank=rank, cluster_size=size):
            block = "a block of a far higher or a negative rank" if rank is None else f"the block of rank {rank}"
            return f"The cluster has {plural(size, 'block')}, and this accesses the shared memory of {block}"
        case facts.StalledTransaction(barrier=barrier, expected_bytes=expected, sent_bytes=sent):
            name = barrier.name if barrier else "its mbarrier"
            return f"This wait never ends: {name} expects {plural(expected, 'byte')}, and copies send it {sent:,}"
        case facts.BadTexture():
            return _bad_texture(fact)
        case facts.OutsideSurface():
            return _outside_surface(fact)
        case facts.Race() | facts.StreamRace():
            return _race(fact, launch.vocabulary if launch else CUDA)
        case facts.RaisedException(code=code, text=text):
            return text or f"The kernel raised an exception of code {code}"
        case facts.StackOverflow():
            limit = f" for a thread's stack of {launch.stack_limit:,} bytes" if launch and launch.stack_limit else ""
            return f"Stack overflow: calls nest too deeply{limit}"
        case facts.Trap(lacks_cooperative_launch=is_barriers):
            why = ": a grid barrier needs a launch by cudaLaunchCooperativeKernel" if is_barriers else ""
            return f"The thread ran into a trap instruction{why}"
        case facts.Interrupted() if launch:
            return _interrupted(fact, launch)
        case facts.UnforeseenWrite():
            return (
                f"The CPU engine could not follow the address of this {_access(fact)}, so races in that buffer were "
                "not checked. Pass the pointer to the kernel whole, as a parameter."
            )
    return _waiting(fact)


def _particulars(fact: Fact) -> Columns:
    match fact:
        case facts.Finding():
            return dict(fact.columns)
        case facts.InvalidAccess(subscript=Subscript() as subscript):
            return _subscript_columns(subscript, subscript.faulty_axis())
        case facts.NegativeIndex(subscript=subscript):
            return _subscript_columns(subscript, subscript.wrapped_axis())
        case facts.UnwrittenRead(filled_bytes=filled_bytes):
            return {"filled_bytes": filled_bytes or None}
        case facts.UnwrittenCopy(api=api, layout=layout, access=Access(offset=int() as offset)):
            return {"api": api} | (_layout_columns(layout, offset) if layout else {})
        case facts.OutsideSurface(axis=subject) | facts.CompilerWarning(variable=subject):
            return {"subject": subject}
        case facts.UnusedGridAxis(target=target):
            return {"alloc_name": target.name, "alloc_bytes": target.size}
        case facts.StalledTransaction(barrier=barrier, expected_bytes=expected):
            return {"subject": barrier and barrier.name, "bytes": expected}
        case facts.AbsentLane(has_left=has_left):
            return {"subject": RETURNED_LANE if has_left else ABSENT_LANE}
        case facts.EndlessLoop(polled=polled):
            return {"subject": polled and polled.name}
        case facts.FailedAssertion(condition=text) | facts.RaisedException(text=str() as text):
            return of_condition(text)  # which is the user's own text
    return {}


# Threads and bytes


def _access(fact: Fact) -> str:
    """As "global write of 4 bytes at offset 252 of out"."""
    assert fact.access
    kind, size, space, target, offset = fact.access
    words = f"{space} {kind} of {plural(size or 0, 'byte')}"
    offset = offset or 0
    if target:
        return f"{words} at offset {offset:,} of {target.name}"
    is_null = abs(offset) < _NEAR_NULL and space != "shared"
    return f"{words} at {offset % 2**64:#x}, {'through a null pointer' if is_null else 'which is in no buffer'}"


def _fate(fact: facts.UndefinedValue) -> str:
    return _FATES.get(fact.reason, "").format(fact.related and fact.related.line)


def _invalid_access(fact: facts.InvalidAccess) -> str:
    assert fact.access
    if fact.host_range:
        clause = fact.host_range.description
        return f"Invalid {fact.access.kind} at an address that no kernel can reach: {clause}"
    words = f"Invalid {_access(fact)}"
    if fact.access.buffer and fact.access.buffer.kind is Kind.DUMPED:
        words += ", where the dump has no memory"
    elif target := fact.access.target:
        states: dict[Reason | None, str] = {Reason.FREED: "was freed", Reason.READ_ONLY: "is read-only"}
        words += f", which {states.get(fact.reason, 'has ' + plural(target.size, 'byte'))}"
    return f"{words}: {_subscript(fact.subscript)}" if fact.subscript else words


def _sanitizer_report(fact: facts.SanitizerReport) -> str:
    target = fact.access and fact.access.target
    if fact.hazards:
        others = ", ".join(dict.fromkeys(_side(hazard.second, CUDA) for hazard in fact.hazards))
        array = f" on {target.name}" if target else ""
        return f"Race{array} in shared memory between {_side(fact.hazards[0].first, CUDA)} and {others}"
    if not fact.access or not target or fact.access.offset is None:
        return fact.message
    return f"{fact.message} (offset {fact.access.offset:,} of {target.name}, which has {plural(target.size, 'byte')})"


def _unwritten_copy(fact: facts.UnwrittenCopy) -> str:
    assert fact.access and fact.access.target and fact.access.offset is not None
    amount = plural(fact.count, "element" if fact.layout or fact.element_bytes > 1 else "byte")
    reader = fact.operation or "A copy to the host"
    words = f"{reader} reads {amount} of {fact.access.target.name} that nothing has written"
    return words + _first_element(fact.layout, fact.access.offset) + _HARMLESS_GAPS.get(fact.reason, "")


def _first_element(layout: Layout | None, offset: int) -> str:
    if not layout:
        return f", the first at offset {offset:,}"
    indices = layout.indices_at(offset)
    is_single = max(layout.shape, default=1) == 1
    return "" if is_single or not indices else f", the first at {indices} of the shape {layout.shape}"


def _subscript(subscript: Subscript) -> str:
    """As "img[3, 8] against shape (8, 8)"."""
    items = [":" if index is None else str(index) for index in subscript.indices]
    while items[-1:] == [":"]:
        items.pop()
    return f"{subscript.check.array}[{', '.join(items)}] against shape {subscript.shape}"


def _subscript_columns(subscript: Subscript, axis: int | None) -> Columns:
    shape, indices = str(subscript.shape), str(subscript.indices)
    return {"subject": subscript.check.array, "shape": shape, "indices": indices, "axis": axis}


def _bad_texture(fact: facts.BadTexture) -> str:
    noun, other = ("surface", "texture") if fact.is_surface else ("texture", "surface")
    if not fact.is_known:
        return f"The {noun} object is {fact.handle:#x}, which the runtime never gave out"
    if fact.is_destroyed:
        return f"The {noun} object has been destroyed"
    if fact.geometry is None:
        return f"A {other} object is used as a {noun} object"
    return f"This way of using the {noun} does not fit its memory: it is over {_TEXTURE_MEMORY[fact.geometry]}"


def _outside_surface(fact: facts.OutsideSurface) -> str:
    assert fact.access
    extent = plural(fact.extent, {"x": "byte", "y": "row", "z": "slice", "layer": "layer"}[fact.axis])
    return (
        f"Invalid surface {fact.access.kind} of {plural(fact.access.size or 0, 'byte')} at {fact.axis} = "
        f"{fact.coordinate:,}: the surface has {'rows of ' if fact.axis == 'x' else ''}{extent}"
    )


def _interrupted(fact: facts.Interrupted, launch: Launch) -> str:
    done = f"{fact.finished_blocks:,} of {plural(launch.blocks_to_run, launch.vocabulary.block)} done"
    threads = [
        f"{plural(count, 'thread')} {'waiting' if are_waiting else 'running'} on line {line}"
        for count, line, are_waiting in fact.threads
    ]
    return f"{launch.kernel.name} was stopped with {', '.join([done, *threads])}"


def _waiting(fact: Fact) -> str:
    match fact:
        case facts.SplitBarrier(other_line, is_within_warp):
            who = "Threads of one warp" if is_within_warp else "Warps of one block"
            return f"{who} wait at different barriers, here and on line {other_line}"
        case facts.MissedBarrier(None):
            return "Some of the block's threads left before this barrier, and count as arrived"
        case facts.MissedBarrier(next_line):
            return f"Some of the block's threads skip this barrier and go on to line {next_line}"
        case facts.Deadlock(mask=mask, unit=unit):
            threads = f"the {unit}'s threads"
            return f"Deadlock: some of {f'the lanes in the mask {mask:#010x}' if mask else threads} never come here"
        case facts.EndlessLoop(polled=polled):
            watched = polled.name if polled else "what it waits for"
            return f"This loop never ends: no thread is left that could change {watched}"
    raise TypeError(f"{type(fact).__name__} has no wording")


# Races


def _race(
    fact: Fact, vocabulary: Vocabulary, element: str | None = None, who: Callable[[Side], str] = lambda _: ""
) -> str:
    first, second, where, *_ = fact.hazards[0]
    name = where.target.name if where.target else "a word"
    memory = name if isinstance(fact, facts.StreamRace) else f"{name} in {where.space} memory"
    one, other = _side(first, vocabulary) + who(first), _side(second, vocabulary) + who(second)
    line = first.place and first.place.line
    words = {"first": one, "second": other, "sides": f"{one} and {other}", "line": line}
    template = _RACES[fact.reason]
    if fact.related:
        template = f"{_UNORDERED}{_PASSES} the fence on line {fact.related.line} does not reach the other {{block}}"
    if isinstance(fact, facts.Race) and fact.is_reversed:
        template += ". It shows if the last {block} and warp go first"
    return template.format(memory=element or memory, block=vocabulary.block, fence=vocabulary.fence, **words)


def _side(side: Side, vocabulary: Vocabulary) -> str:
    line = f" on line {side.place.line}" if side.place else ""
    if not side.operation:
        return f"the {vocabulary.noun(side.access)}{line}"
    return f"the {side.access} by {side.operation}{line}{'' if side.stream == HOST_STREAM else f' in {side.stream}'}"


# Programs and elements


class _Element(NamedTuple):
    tensor: TensorArgument
    offset: int


def _element_of(fact: Fact, launch: Launch) -> _Element | None:
    """Of several views of one storage, the nearest has it."""
    access = fact.access
    if not launch.tensors or fact.block is None or not access or not access.buffer or access.offset is None:
        return None
    if not isinstance(fact, facts.InvalidAccess | facts.OutsideView | facts.UnwrittenRead | facts.Race):
        return None
    offset = access.offset
    views = [tensor for tensor in launch.tensors if tensor.buffer_address == access.buffer.address]
    if not views:
        return None
    # One instruction accesses several elements, of which the first few may be in bounds.
    is_overrun = isinstance(fact, facts.InvalidAccess) and offset >= 0 and fact.reason != Reason.FREED
    tensor = min(views, key=lambda view: view.distance_to(offset))
    return _Element(tensor, max(offset, access.buffer.size) if is_overrun else offset)


def _indices_past_row(fact: Fact, element: _Element) -> list[int] | None:
    layout = element.tensor.layout
    is_between_rows = isinstance(fact, facts.OutsideView) and not layout.indices_at(element.offset)
    is_past_row = is_between_rows or fact.reason == Reason.PAST_LAST_COLUMN
    return layout.indices_past_row(element.offset) if is_past_row else None


def _element_columns(fact: Fact, element: _Element) -> Columns:
    tensor, offset = element
    columns = _layout_columns(tensor.layout, offset) | {"alloc_name": tensor.name}
    if indices := _indices_past_row(fact, element):
        columns["indices"] = str(indices)
    if fact.access and not fact.hazards:
        # One instruction accesses several elements, and the first to fault may start inside the tensor.
        faulty_bytes = fact.occurrences * (fact.access.size or 0) - (offset - (fact.access.offset or 0))
        columns["occurrences"] = max(faulty_bytes // tensor.layout.element_bytes, 1)
    return columns


def _of_element(fact: Fact, element: _Element, launch: Launch) -> str:
    assert fact.access and fact.access.target
    past_row = _indices_past_row(fact, element)
    name = f"{element.tensor.name}{past_row}" if past_row else element.tensor.element_name(element.offset)
    if fact.hazards:
        first, second, *_ = fact.hazards[0]

        def who(side: Side) -> str:
            if first.block != second.block or fact.reason == Reason.BEFORE_DEPENDENCY:
                return f" by {_program(side.block, launch)}"
            return f", by different threads of {_program(side.block, launch)}" if side is second else ""

        return _race(fact, launch.vocabulary, name, who)
    act = f"{_program(fact.block, launch).capitalize()} {_VERBS[fact.access.kind or 'read']} {name}"
    if isinstance(fact, facts.UnwrittenRead):
        return f"{act}, which nothing has written{_fate(fact)}"
    if fact.reason == Reason.FREED:
        return f"{act}, which was freed"
    layout = element.tensor.layout
    if isinstance(fact, facts.OutsideView):
        return f"{act}, which is in its storage but outside its shape {layout.shape} and strides {layout.strides}"
    if fact.reason == Reason.PAST_LAST_COLUMN:
        return f"{act}, past the last column of its shape {layout.shape}"
    if layout.is_contiguous and layout.stop - layout.start == fact.access.target.size:
        return f"{act}, outside its shape {layout.shape}"
    stored = plural(fact.access.target.size // layout.element_bytes, "element")
    return f"{act}, outside the storage of {stored} under its shape {layout.shape} and strides {layout.strides}"


def _program(block: Dimensions | None, launch: Launch) -> str:
    """With an id for each axis that the grid uses."""
    assert block
    block = block[0] // launch.cluster_size, block[1], block[2]  # with num_ctas, a program is a cluster along x
    axes = max((axis for axis in range(3) if launch.grid[axis] > 1), default=0) + 1
    return f"{launch.vocabulary.block} {block[0] if axes == 1 else block[:axes]}"


def _layout_columns(layout: Layout, offset: int) -> Columns:
    indices = layout.indices_at(offset)
    return {
        "shape": str(layout.shape),
        "indices": None if indices is None else str(indices),
        "strides": None if layout.is_contiguous else str(layout.strides),
        "element_bytes": layout.element_bytes,
    }
