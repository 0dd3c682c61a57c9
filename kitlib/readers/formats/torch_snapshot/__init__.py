"""PyTorch's memory snapshots, in every layout since 1.4."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.errors import ReadError
from kitlib.readers.collector import Call, Collector
from kitlib.readers.formats.torch_snapshot import plain_pickle
from kitlib.readers.line_patterns import Format, Json
from kitlib.readers.values import Fields
from kitlib.units import MIB, format_bytes

# A block can be used again only at free_completed, so free_requested is left out.
_ACTIONS = {
    "alloc": "alloc",
    "free": "free",
    "free_completed": "free",
    "segment_alloc": "segment_alloc",
    "segment_map": "segment_alloc",
    "segment_free": "segment_free",
    "segment_unmap": "segment_free",
    "oom": "oom",
}
_POOLS: dict[object, str] = {"small": "small", "large": "large"}
_NO_LINE = 2**64 - 1
_FRAME = itemgetter("name", "filename", "line")
_FOR_A_WORKSPACE = re.compile(r"at::native::(?:run_conv_plan|generate_and_filter_plans)\(")


def _is_snapshot(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and "blocks" in value[0] and "total_size" in value[0]
    return isinstance(value, dict) and isinstance(value.get("segments"), list)


def _read_json(document: Json, collector: Collector) -> bool:
    is_snapshot = _is_snapshot(document.value)
    if is_snapshot:
        _read(document.value, document.characters, collector)
    return is_snapshot


def _read_bytes(data: bytes, collector: Collector) -> bool:
    if not plain_pickle.is_pickle(data):
        return False
    try:
        with _without_collection():
            _read(plain_pickle.load(data), len(data), collector)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ReadError(f"it is not laid out as a PyTorch memory snapshot ({str(error)[:200]})") from error
    return True


@contextmanager
def _without_collection() -> Iterator[None]:
    """Millions of new dicts would make the garbage collector search them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _read(snapshot: Any, file_size: int, collector: Collector) -> None:
    if snapshot != [] and not _is_snapshot(snapshot):
        raise ReadError("it is not a PyTorch memory snapshot")
    if isinstance(snapshot, list):
        snapshot = {"segments": snapshot}
    segments = snapshot["segments"]
    traces = snapshot.get("device_traces") or []
    # A pickle can refer to one list over and over.
    if sum(map(len, traces)) + sum(len(segment["blocks"]) for segment in segments) > file_size:
        raise ReadError("the snapshot expands past the limit of one row for each of its bytes")
    collector.recognise("torch-snapshot")
    collector.source["framework"] = "pytorch"
    stated = snapshot.get("allocator_settings")
    if stated:
        collector.source["allocator"] = _allocator(stated)
    if (stated or {}).get("expandable_segments") or any(segment.get("is_expandable") for segment in segments):
        collector.source["settings"] = "expandable_segments"
    stacks = _Stacks(collector)
    for segment in segments:
        _read_segment(segment, stacks, collector)
    sequence = 0
    for device, trace in enumerate(traces):
        if events := [event for event in trace if event["action"] in _ACTIONS]:
            _read_events(events, device, sequence, stacks, collector)
            sequence += len(events)


def _allocator(stated: Fields) -> str:
    """The text is that of the last change alone, so what is in force and not in it is added."""
    text = stated.get("PYTORCH_CUDA_ALLOC_CONF") or ""
    divisions = stated.get("roundup_power2_divisions") or {}
    by_size = ",".join(f"{size}:{count}" for size, count in divisions.items())
    in_force = {
        "expandable_segments": stated.get("expandable_segments"),
        "max_split_size_mb": 0 < stated.get("max_split_size", 0) < 2**62 and stated["max_split_size"] // MIB,
        "roundup_power2_divisions": any(divisions.values()) and f"[{by_size}]",
        "garbage_collection_threshold": stated.get("garbage_collection_threshold"),
    }
    others = [f"{key}:{value}" for key, value in in_force.items() if value and key not in text]
    return ",".join(filter(None, [text, *others]))


def _pool_id(pair: Any) -> int | None:
    """A private pool has one of two numbers: the first if a graph made it, and the second if the user did."""
    by_graph, by_user = pair or (0, 0)
    return 2 * by_graph - 1 if by_graph else 2 * by_user or None


class _Stacks:
    """Stack ids. PyTorch shares lists of frames, and the frames in them, so identity is a quick test of equality."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._by_list: dict[int, int | None] = {}
        self._by_frames: dict[tuple[int, ...], int | None] = {}
        self._by_content: dict[tuple[Any, ...], int | None] = {}

    def id_of(self, frames: list[Fields] | None) -> int | None:
        if not frames:
            return None
        if id(frames) not in self._by_list:
            identities = tuple(map(id, frames))
            if identities not in self._by_frames:
                self._by_frames[identities] = self._read(frames)
            self._by_list[id(frames)] = self._by_frames[identities]
        return self._by_list[id(frames)]

    def _read(self, frames: list[Fields]) -> int | None:
        content = tuple(map(_FRAME, frames))
        if content not in self._by_content:
            self._by_content[content] = self._collector.stack_id(
                Call("host", function, file, None if line == _NO_LINE else line) for function, file, line in content
            )
        return self._by_content[content]


def _read_segment(segment: Fields, stacks: _Stacks, collector: Collector) -> None:
    address = segment["address"]
    pool_id = _pool_id(segment.get("segment_pool_id"))
    for block in segment["blocks"]:
        address = block.get("address", address)
        active = block["state"].startswith("active")
        history = (block.get("history") or [{}])[0] if active else {}
        row = {
            "device": segment.get("device"),
            "address": address,
            "bytes": block["size"],
            "requested_bytes": block.get("requested_size", history.get("real_size")) if active else None,
            "state": "active" if active else "cached",
            "segment_address": segment["address"],
            "pool": "private" if pool_id else _POOLS.get(segment.get("segment_type")),
            "pool_id": pool_id,
            "stream": segment.get("stream"),
            "stack_id": stacks.id_of(block.get("frames") or history.get("frames")),
        }
        collector.add("allocations", row)
        address += block["size"]


def _read_events(events: list[Fields], device: int, sequence: int, stacks: _Stacks, collector: Collector) -> None:
    actions = [_ACTIONS[event["action"]] for event in events]
    times = [event.get("time_us") for event in events]
    columns = {
        "sequence": np.arange(sequence, sequence + len(events)),
        "time": times,
        "device": np.full(len(events), device),
        "action": actions,
        "address": [event.get("addr") for event in events],
        "bytes": [event["size"] for event in events],
        "stream": [event.get("stream") for event in events],
        "stack_id": [stacks.id_of(event.get("frames")) for event in events],
    }
    if "pool_id" in events[0]:
        columns["pool_id"] = [_pool_id(event.get("pool_id")) for event in events]
    if not collector.source.get("settings") and any(event["action"] == "segment_map" for event in events):
        collector.source["settings"] = "expandable_segments"
    collector.add_many("memory_events", columns)
    last_served = max((position for position, action in enumerate(actions) if action == "alloc"), default=0)
    for position, event in ((position, event) for position, event in enumerate(events) if event["action"] == "oom"):
        finding = _failure(event, has_gone_on=position < last_served)
        collector.add("findings", finding | {"device": device, "stack_id": stacks.id_of(event.get("frames"))})
        if "device_free" in event:
            gpu = {
                "device": device,
                "numbering": "cuda",
                "time": event.get("time_us"),
                "free_bytes": event["device_free"],
            }
            collector.add("devices", gpu)


def _failure(event: Fields, has_gone_on: bool) -> Fields:
    size = format_bytes(event["size"])
    finding = {"tool": "app", "kind": "out_of_memory", "bytes": event["size"]}
    if has_gone_on and any(_FOR_A_WORKSPACE.match(frame["name"]) for frame in event.get("frames") or ()):
        message = f"cuDNN was refused a workspace of {size}, so PyTorch tried an algorithm that needs less"
        return finding | {"message": message, "severity": "info", "reason": Reason.WORKSPACE_RETRIED.value}
    return finding | {"message": f"CUDA out of memory. Tried to allocate {size}"}


FORMAT = Format("torch-snapshot", read_json=_read_json, read_bytes=_read_bytes)
