"""The Chrome trace that PyTorch's profiler exports: launches, device memory events and the GPUs."""

import re
from collections import defaultdict
from itertools import count
from operator import itemgetter
from typing import Any

from kitlib.readers.collector import Call, Collector
from kitlib.readers.line_patterns import Format, Json
from kitlib.readers.values import Fields

_CUDA = 1
"""c10::DeviceType::CUDA"""
_CALLS = ("python_function", "user_annotation", "cpu_op", "Operator")
"""The categories of the spans that make up a stack."""
_PYTHON_CALL = re.compile(r"(.+)\((\d{1,9})\): (.+)")
_DEEPEST = 200


def _is_trace(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict) and "ph" in value[0]
    return "traceEvents" in value


def _read_json(document: Json, collector: Collector) -> bool:
    is_trace = _is_trace(document.value)
    if is_trace:
        _read(document.value, collector)
    return is_trace


def _read(trace: Any, collector: Collector) -> None:
    if isinstance(trace, list):
        trace = {"traceEvents": trace}
    collector.recognise("torch-trace")
    collector.source["framework"] = "pytorch"
    for gpu in trace.get("deviceProperties") or trace.get("computeProperties", []):
        collector.add("devices", _device(gpu))
    events = sorted(
        (event for event in trace["traceEvents"] if "args" in event and "ts" in event), key=itemgetter("ts")
    )
    base = int(trace.get("baseTimeNanoseconds", 0)) // 1000
    sequence = count()
    spans: dict[tuple[str, str], list[Fields]] = defaultdict(list)
    for event in events:
        args = event["args"]
        if "grid" in args and str(event.get("cat")).lower() == "kernel":
            collector.add("launches", _launch(event["name"], args))
        elif event.get("cat") in _CALLS and "dur" in event:
            _open_spans(spans, event).append(event)
        elif event.get("name") in ("[memory]", "[OutOfMemory]") and args.get("Device Type") == _CUDA:
            around = [span for span in _open_spans(spans, event)[-_DEEPEST:] if _end(span) >= event["ts"]]
            stack_id = collector.stack_id(map(_call, reversed(around)))
            moment = {"sequence": next(sequence), "time": base + int(event["ts"])}
            _add_memory_event(event, moment, stack_id, collector)


def _end(span: Fields) -> float:
    return span["ts"] + span["dur"]


def _open_spans(spans: dict[tuple[str, str], list[Fields]], event: Fields) -> list[Fields]:
    """Those of the event's thread, outermost first."""
    opened = spans[str(event.get("pid")), str(event.get("tid"))]
    while opened and _end(opened[-1]) < event["ts"]:
        opened.pop()
    return opened


def _call(span: Fields) -> Call:
    """A Python function is named with the line at which it starts."""
    if span["cat"] == "python_function" and (found := _PYTHON_CALL.fullmatch(span["name"][:1000])):
        return Call("host", found[3], found[1], int(found[2]))
    return Call("host", span["name"].partition(" object at 0x")[0])


def _add_memory_event(event: Fields, moment: Fields, stack_id: int | None, collector: Collector) -> None:
    args = event["args"]
    request = {"device": args.get("Device Id"), "bytes": abs(args["Bytes"]), "stack_id": stack_id}
    action = "alloc" if args["Bytes"] > 0 else "free"
    if event["name"] == "[OutOfMemory]":
        action = "oom"
        finding = {"tool": "app", "kind": "out_of_memory", "message": "PyTorch ran out of device memory"}
        collector.add("findings", finding | request)
    totals = {"allocated_bytes": args.get("Total Allocated"), "reserved_bytes": args.get("Total Reserved")}
    collector.add("memory_events", moment | request | totals | {"address": args.get("Addr"), "action": action})


def _device(gpu: Fields) -> Fields:
    """Traces of early 2021 have other names for the same figures."""
    major, minor = gpu.get("computeMajor", gpu.get("major")), gpu.get("computeMinor", gpu.get("minor"))
    return {
        "device": gpu.get("id"),
        "numbering": "cuda",
        "name": gpu.get("name"),
        "total_bytes": gpu.get("totalGlobalMem"),
        "sm_count": gpu.get("numSms", gpu.get("multiProcessorCount")),
        "compute_capability": None if major is None else f"{major:g}.{minor:g}",
    }


def _launch(kernel: str, args: Fields) -> Fields:
    return {
        "kernel": kernel,
        "device": args.get("device"),
        "shared_bytes": args.get("shared memory"),
        "registers": args.get("registers per thread"),
        **dict(zip(("grid_dim_x", "grid_dim_y", "grid_dim_z"), args["grid"], strict=False)),
        **dict(zip(("block_dim_x", "block_dim_y", "block_dim_z"), args.get("block", ()), strict=False)),
    }


FORMAT = Format("torch-trace", read_json=_read_json)
