"""Each rule on evidence that shows its cause, and on a near miss."""

# ruff: noqa: E501 (one example to a line)

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kitlib
from kitlib.analysis import rules, status
from kitlib.readers import environment, interpretation
from kitlib.units import GIB, KIB, MIB

BUFFER = 0x7F00_0000_0000
HOPPER = [
    ("rank_past_cluster", "invalid_access", "rank_past_cluster"),
    ("missing_cluster_sync", "race", "across_cluster"),
    ("block_left_early", "invalid_access", "block_has_left"),
    ("transaction_count_wrong", "hang", "stalled_transaction"),
    ("stage_refilled_in_use", "race", "stage_in_use"),
    ("copy_not_complete", "race", "load_in_flight"),
    ("copy_not_ordered", "race", "unordered_copy"),
    ("phase_never_completes", "hang", "stalled_phase"),
    ("missing_bulk_wait", "race", "store_in_flight"),
    ("missing_wgmma_wait", "race", "product_in_flight"),
    ("missing_proxy_fence", "race", "missing_proxy_fence"),
    ("tensor_map_too_large", "invalid_access", "tensor_map_overrun"),
    ("invalid_bulk_copy", "invalid_access", "bulk_overrun"),
    ("missing_dependency_wait", "race", "before_dependency"),
]


def case_of(*findings, source=(), text="", **frames):
    defaults = {"severity": "error", "occurrences": 1, "tool": "memcheck"}
    frames["findings"] = [defaults | {"finding_id": number} | row for number, row in enumerate(findings)]
    for finding in frames["findings"]:
        interpretation.complete(finding)
    frames["sources"] = [
        {"name": "a.log", "format": "log", "origin": "file"} | environment.of_text(text) | dict(source)
    ]
    frames = {name: [{"source_id": 0} | row for row in rows] for name, rows in frames.items()}
    return kitlib.Case.from_rows(texts={0: text}, **frames)


def fault(offset, size, thread=5, block=1, **more):
    return {
        **{"kind": "invalid_access", "kernel": "fill(int *)", "file": "a.cu", "line": 3, "space": "global", "bytes": 4},
        **{"thread_x": thread, "thread_y": 0, "thread_z": 0, "block_x": block, "block_y": 0, "block_z": 0},
        **{"address": BUFFER + offset, "alloc_address": BUFFER, "alloc_bytes": size, "offset": offset},
        **more,
    }


def copy(size, offset, room, **more):
    return fault(offset, room, kind="api_error", reason="range_overrun", bytes=size, kernel=None, **more)


def at_address(address, space):
    return case_of({"kind": "invalid_access", "space": space, "address": address})


def launch(blocks, threads, **more):
    return {"launch_id": 0, "grid_dim_x": blocks, "block_dim_x": threads, **more}


def strided(size, launches=(), declared=None):
    start = size // (2 * MIB)
    faults = [fault(index * 2 * MIB, size, index % 64, index // 64) for index in range(start, start + 100)]
    return case_of(*faults, launches=launches, source={"declared_errors": declared})


def after_a_return(block):
    left = fault(
        0, 0, block=block, kind="barrier", severity="info", reason="left_before_barrier", occurrences=4, launch_id=0
    )
    return case_of(left, fault(8, 64, kind="uninitialized_read", space="shared", alloc_name="tile", launch_id=0))


def filled_by_blocks(blocks, size):
    write = {
        "launch_id": 0,
        "buffer": "a",
        "space": "global",
        "access": "write",
        "bytes": 256,
        "block_y": 0,
        "block_z": 0,
    }
    writes = [write | {"block_x": x, "min_offset": 256 * x, "max_offset": 256 * x + 252} for x in range(blocks)]
    copied = fault(256 * blocks, size, kind="uninitialized_read")
    return case_of(copied, accesses=writes, launches=[launch(blocks, 64)])


def logged(threads, size, name="state"):
    allocation = {"name": name, "bytes": size, "device": 1, "log_line": 2}
    return case_of(launches=[launch(40, threads, device=1, log_line=1)], allocations=[allocation])


def error(name, **more):
    return {"kind": "api_error", "error_name": name, "tool": "app", **more}


def race(space, *pairs, message="Race", **columns):
    hazards = [
        {"finding_id": 0, "space": space, "first_file": "a.cu", "second_file": "a.cu"}
        | {"first_access": "write", "first_line": 3, "second_access": access, "second_line": line}
        for access, line in pairs
    ]
    return case_of({"kind": "race", "message": message, **columns}, hazards=hazards)


def in_triton(*findings, hazards=()):
    findings = [{"launch_id": 0, "alloc_name": "x", "element_bytes": 4} | finding for finding in findings]
    return case_of(*findings, hazards=hazards, launches=[launch(2, 128, language="triton")])


def of_tuning(reason):
    return in_triton({"kind": "other", "reason": reason, "subject": "out", "message": "out[0] is 1", "occurrences": 3})


def expanded(offset):
    return in_triton(fault(offset, 512, access="read", shape="(6, 128)", strides="(0, 1)"))


def between_programs(*pairs, reason=None):
    sides = {"finding_id": 0, "address": BUFFER, "first_access": "write", "first_block_x": 0, "second_block_x": 1}
    sides |= {"first_file": "k.py", "second_file": "k.py", "first_line": 4, "second_line": 4}
    return in_triton(
        {"kind": "race", "reason": reason}, hazards=[sides | {"second_access": access} for access in pairs]
    )


def between_streams():
    first = {"first_access": "write", "first_operation": "fill", "first_stream": "stream 1"}
    second = {"second_access": "read", "second_operation": "the copy", "second_stream": "stream 2"}
    finding = {"kind": "race", "reason": "unordered_streams", "bytes": 4, "offset": 0}
    return case_of(finding, hazards=[{"finding_id": 0} | first | second])


def assertion(expression):
    return case_of({"kind": "device_assert", "message": f"Assertion `{expression}` failed."})


def out_of_memory(request, total, free, allocated, cached, message=""):
    """In GiB, as one of PyTorch's messages."""
    here = {"log_line": 1, "device": 0}
    return case_of(
        here | {"kind": "out_of_memory", "bytes": int(request * GIB), "message": message},
        devices=[here | {"numbering": "cuda", "total_bytes": int(total * GIB), "free_bytes": int(free * GIB)}],
        allocations=[
            here | {"state": "active", "bytes": int(allocated * GIB)},
            here | {"state": "cached", "bytes": int(cached * GIB)},
        ],
    )


def snapshot(holes, *later):
    """A request for 8 MiB fails in a pool with 8 MiB in use and these holes."""
    blocks = [("active", 8), *(("cached", hole) for hole in holes)]
    return case_of(
        {"kind": "out_of_memory", "bytes": 8 * MIB},
        allocations=[{"address": n, "state": state, "bytes": size * MIB} for n, (state, size) in enumerate(blocks)],
        memory_events=[
            {"sequence": n, "action": action, "bytes": size * MIB}
            for n, (action, size) in enumerate([("oom", 8), *later])
        ],
    )


def pooled(**hole):
    """A request for 8 MiB on stream 0 fails beside one free block of 64 MiB."""
    return case_of(
        {"kind": "out_of_memory", "bytes": 8 * MIB},
        allocations=[{"address": 0, "state": "active", "bytes": MIB}, {"address": 1, "state": "cached", "bytes": 64 * MIB, **hole}],
        memory_events=[{"sequence": 0, "action": "oom", "bytes": 8 * MIB, "stream": 0}],
    )  # fmt: skip


def refused(free_gib):
    """A snapshot in which a request for 1 GiB fails in an empty pool."""
    return case_of(
        {"kind": "out_of_memory", "bytes": GIB},
        source={"format": "torch-snapshot"},
        memory_events=[{"sequence": 0, "action": "oom", "bytes": GIB}],
        devices=[{"free_bytes": int(free_gib * GIB)}],
    )


def said(reason, severity="error"):
    return {"kind": "other", "tool": "app", "reason": reason, "severity": severity, "message": "its words"}


def history(*steps):
    """Each step is an action, an address and the line that does it."""
    events = [
        {"sequence": n, "action": action, "address": address, "bytes": MIB, "stack_id": line}
        for n, (action, address, line) in enumerate(steps)
    ]
    stacks = [{"stack_id": line, "side": "host", "depth": 0, "file": "train.py", "line": line} for line in (1, 2)]
    return case_of(memory_events=events, backtraces=stacks)


def training(keep):
    steps = [[("alloc", 0, 1), ("alloc", n, 2), ("free", 0, 1), *[("free", n, 2)] * (not keep)] for n in range(1, 20)]
    return history(*(event for step in steps for event in step))


def gpus(numbering, *names):
    return [{"numbering": numbering, "device": n, "name": name, "log_line": n + 1} for n, name in enumerate(names)]


def query(name, total):
    reading = {"numbering": "cuda", "device": 0, "total_bytes": total, "log_line": 2}
    return case_of(devices=[*gpus("cuda", name), reading])


def rig(*cuda):
    return case_of(devices=gpus("cuda", *cuda) + gpus("nvml", "GeForce GTX 106...", "GeForce GTX 1070"))


def built_for(architecture):
    text = f"ptxas info : Compiling entry function 'k' for '{architecture}'\ninvalid device function"
    return case_of(error("cudaErrorInvalidDeviceFunction"), devices=gpus("cuda", "Tesla T4"), text=text)


def compiled(registers):
    return case_of(launches=[{"kernel": "_Z4foldPf", "registers": registers}, launch(1, 512, kernel="fold(float *)")])


def on_gpu(name):
    return case_of(launches=[launch(1, 32, shared_bytes=100 * KIB)], devices=gpus("cuda", name))


def page_fault(engine):
    return case_of({"kind": "xid", "xid": 31, "address": 0, "message": f"MMU Fault: ENGINE {engine} faulted"})


def no_image(api):
    name = "cudaErrorNoKernelImageForDevice"
    return case_of(error(name, tool="memcheck", api=api), error(name, tool="memcheck", api="cudaGetLastError"))


def rounded_up(format_name):
    return case_of(launches=[launch(1, 128, shared_bytes=232_450, registers=32)], source={"format": format_name})


def racecheck_summary(count):
    return kitlib.loads(
        f"========= RACECHECK SUMMARY: {count} hazards displayed (0 errors, {count} warnings)\n", "a.log"
    )


def tool_error(message, severity="error"):
    return case_of({"kind": "tool_error", "message": message, "severity": severity})


BARE_FAILURE = case_of({"kind": "out_of_memory", "bytes": 20 * GIB, "log_line": 1})
PTXAS_ERROR = "ptxas error   : Entry function '_Z1kPf' uses too much shared data (0x10000 bytes, 0xc000 max)"
SMALL_GPU = case_of(devices=gpus("nvml", "Tesla T4"))

# Rule, evidence for it, something that its arithmetic says, and a near miss.
EXAMPLES = [
    ("size_wrapped_32bit", strided(GIB, [launch(40, 64)]), "40 blocks × 64 threads × 2 MiB = 5 GiB", strided(2 * GIB, [launch(40, 64)])),
    ("size_wrapped_32bit", strided(GIB, declared=2000), "5 GiB modulo", strided(GIB, declared=2500)),
    ("size_wrapped_32bit", logged(32, 2560 * MIB) + logged(64, GIB), "= 5 GiB", logged(32, 2560 * MIB) + logged(64, GIB, "other")),
    ("index_overflow_32bit", case_of(fault(-(2**31), 3 * GIB)), "= 2,147,483,648", case_of(fault(-4, 6 * GIB))),
    ("index_overflow_32bit", case_of(fault(-(2**33), 9 * GIB)), "4 × 2³²", case_of(fault(-(2**33), 1000))),
    ("index_overflow_32bit", case_of(fault(2**34 - 4, 400)), "= -4", case_of(fault(2**34 + 4, 400))),
    ("missing_bounds_guard", case_of(fault(1000, 1000, 122), fault(1004, 1000, 123), launches=[launch(2, 128)]), "256 threads for 250 elements", case_of(fault(1024, 1000))),
    ("missing_bounds_guard", case_of(fault(192, 200, bytes=16)), "8 bytes past", case_of(fault(0, 200))),
    ("missing_bounds_guard", case_of(fault(512, 512, 8), fault(516, 512, 9)), "2 accesses", case_of(fault(512, 512, 0, 0), fault(516, 512, 1, 0))),
    ("outside_surface", case_of({"kind": "invalid_access", "reason": "outside_surface", "subject": "y", "occurrences": 480}), "480 accesses", case_of(fault(64, 64))),
    ("bad_texture", case_of({"kind": "invalid_access", "reason": "bad_texture", "message": "It has been destroyed"}), "has been destroyed", case_of(fault(0, 64, reason="freed"))),
    ("cluster_does_not_fit", case_of({"kind": "api_error", "error_name": "cudaErrorInvalidClusterSize", "message": "No whole number"}), "No whole number", case_of({"kind": "api_error", "error_name": "cudaErrorInvalidValue"})),
    *((rule, case_of({"kind": kind, "reason": reason, "kernel": "k", "occurrences": 3}), "3 times", case_of({"kind": kind, "kernel": "k"})) for rule, kind, reason in HOPPER),
    ("index_past_axis", case_of(fault(128, 256, subject="img", indices="[3, 8]", shape="(8, 8)", axis=1)), "img[3, 8] against shape (8, 8)", case_of(fault(32, 32, subject="a", indices="[8]", shape="(8,)", axis=0))),
    ("null_pointer", at_address(0x24, "global"), "0x24", at_address(0x24, "shared")),
    ("null_pointer", case_of(fault(MIB - BUFFER, 8)), "1 MiB past null", at_address(MIB, "global")),
    ("misaligned_pointer", case_of(fault(1, 99, kind="misaligned_access")), "modulo 4 is 1", case_of(fault(101, 99))),
    ("misaligned_pointer", case_of(error("CUDA_ERROR_MISALIGNED_ADDRESS")), "says so", case_of(error("cudaErrorIllegalAddress"))),
    ("index_out_of_range", assertion("t >= 0 && t < n_classes"), "n_classes", assertion("input_val >= zero && input_val <= one")),
    ("index_out_of_range", assertion("i < n"), "failed 1 time", assertion("weight[index] < 1.0f")),
    ("bad_values", assertion("probability tensor contains either `inf`, `nan` or element < 0"), "'nan'", assertion("i < n")),
    ("bad_values", assertion("input_val >= zero && input_val <= one"), "input_val", assertion("info == 0 && finance > 0")),
    ("bad_values", assertion("!isnan(x[i])"), "isnan", assertion("idx < n && !isnan(x)")),
    ("empty_launch", case_of(launches=[launch(0, 64)]), "grid is 0", case_of(launches=[launch(1, 2048)])),
    ("request_exceeds_device", case_of({"kind": "out_of_memory", "bytes": 2**50}), "No GPU", BARE_FAILURE),
    ("other_process", out_of_memory(0.02, 16, 0.021, 1, 0), "= 14.98 GiB", out_of_memory(0.02, 16, 1, 1, 0)),
    ("working_set_too_large", out_of_memory(0.02, 16, 0.04, 15, 0), "= 15.02 GiB", out_of_memory(0.02, 16, 0.5, 15, 0)),
    ("missing_barrier", race("shared", ("read", 4)), "the read at a.cu:4", race("shared", ("write", 3))),
    ("missing_barrier", race("shared", ("read", 3)), "the write at a.cu:3", race("shared", ("read", 3), ("write", 3))),
    ("missing_barrier", race("shared", ("write", 4)), "1 conflict", race("shared", ("read", 4), message="invalid memcpy_async")),
    ("divergent_barrier", case_of({"kind": "barrier", "message": "Barrier error detected. Divergent thread(s) in block"}), "another barrier", case_of({"kind": "barrier", "message": "Invalid arguments"})),
    ("endless_loop", case_of({"kind": "hang", "occurrences": 64}), "64 threads", tool_error("Stopped in this loop")),
    ("missing_wait", race("shared", ("read", 4), message="invalid memcpy_async"), "the read at a.cu:4", race("shared", ("read", 4))),
    ("missing_fence", race("global", ("read", 4), reason="missing_acquire"), "1 conflict", race("global", ("read", 4))),
    ("needs_atomic", race("shared", ("read", 3), ("write", 3)), "the read at a.cu:3", race("shared", ("write", 3))),
    ("global_race", race("global", ("write", 3)), "Nothing orders", race("shared", ("write", 3))),
    ("early_return", after_a_return(1), "4 threads left", after_a_return(2)),
    ("absent_lane", case_of(fault(0, 0, kind="barrier", subject="an absent lane", related_file="a.cu", related_line=7)), "matter at a.cu:7", case_of(fault(0, 0, kind="barrier"))),
    ("grid_too_small", filled_by_blocks(2, 600), "128 threads, which write 4 bytes each, and the buffer has room for 150", filled_by_blocks(2, 800)),
    ("missing_shared_size", case_of(fault(124, 0, reason="dynamic_shared")), "reaches 128", case_of(fault(124, 64, reason="dynamic_shared"))),
    ("read_before_write", case_of(fault(8, 64, kind="uninitialized_read")), "offset 8", case_of(error("cudaErrorInvalidValue"), {"kind": "uninitialized_read"}, source={"format": "run"})),
    ("launch_exceeds_limit", case_of(launches=[launch(1, 2048)]), "2,048", case_of(launches=[launch(1, 1024)])),
    ("launch_exceeds_limit", compiled(168), "512 threads × 168 registers", compiled(128)),
    ("launch_exceeds_limit", on_gpu("GeForce RTX 3090"), "99 KiB", on_gpu("A100 80GB")),
    ("launch_exceeds_limit", case_of(error("CUDA_ERROR_INVALID_VALUE", api="cuLaunchKernel")), "dimension", case_of(error("cudaErrorInvalidValue", api="cudaMemcpy"))),
    ("launch_exceeds_limit", kitlib.loads(PTXAS_ERROR, "a.log"), "16 KiB too much", case_of(launches=[{"shared_bytes": 48 * KIB}])),
    ("request_exceeds_device", out_of_memory(32, 16, 15, 0, 0), "2.0 ×", out_of_memory(15, 16, 10, 5, 0)),
    ("request_exceeds_device", BARE_FAILURE + SMALL_GPU, "16 GiB", BARE_FAILURE + out_of_memory(1, 8, 0, 7, 0)),
    ("other_process", out_of_memory(1, 24, 0.5, 2, 0.5), "= 21 GiB", out_of_memory(1, 24, 0.5, 22, 0.5)),
    ("other_process", out_of_memory(1, 24, 0, 2, 0, "this process has 3.00 GiB"), "= 21 GiB", out_of_memory(1, 24, 0, 2, 0, "this process has 23.90 GiB")),
    ("fragmentation", out_of_memory(1, 8, 0, 5, 2.5), "= 2.5 GiB", out_of_memory(0.01, 24, 0, 23, 0.1)),
    ("fragmentation", out_of_memory(1, 80, 70, 2, 2, "4.00 GiB allowed"), "= 2 GiB", out_of_memory(1, 80, 70, 2, 2)),
    ("fragmentation", snapshot([4, 4, 4]), "largest piece is 4 MiB", snapshot([4, 4, 4], ("free", 4), ("free", 4))),
    ("working_set_too_large", out_of_memory(1, 24, 0.5, 22.5, 0.2), "= 23.5 GiB", out_of_memory(1, 24, 0.5, 2, 0.5)),
    ("working_set_too_large", out_of_memory(1, 80, 70, 3.5, 0, "4.00 GiB allowed"), "against 4 GiB", out_of_memory(1, 80, 70, 3.5, 0)),
    ("process_limit", refused(70), "has a cap, between 0 bytes and 1 GiB", refused(0.5)),
    ("working_set_too_large", refused(0.5), "against 512 MiB", refused(70)),
    ("damaged_history", history(("alloc", 8, 1), ("alloc", 8, 1)), "0x8, which is still in use", training(keep=False)),
    ("memory_growth", training(keep=True), "ends at 19 MiB", training(keep=False)),
    ("memory_growth", training(keep=True), "1 MiB →", history(*(("alloc", n, 1) for n in range(50)))),
    ("device_order_mismatch", rig("GeForce GTX 1070", "GeForce GTX 1060 6GB"), "(GeForce GTX 1070) is nvidia-smi's 1", rig("GeForce GTX 1060 6GB", "GeForce GTX 1070")),
    ("device_order_mismatch", rig("NVIDIA GeForce GTX 1070"), "device 0", rig("GeForce GTX 1070", "Tesla T4")),
    ("memory_query_wrong_device", query("GeForce GTX 1060 6GB", 8 * GIB), "a GPU of 6 GiB", query("GeForce GTX 1060 6GB", 5900 * MIB)),
    ("memory_query_wrong_device", query("GeForce GTX 1070", 11 * GIB), "a GPU of 8 GiB", query("GeForce GTX 960", 4 * GIB)),
    ("memory_query_wrong_device", query("GeForce GTX 1050", 11 * GIB), "a GPU of 2 GiB", query("A100 80GB", 10 * GIB)),
    ("wrong_architecture", built_for("sm_86"), "needs sm_75. The build has sm_86", built_for("sm_75")),
    ("old_driver", case_of(error("cudaErrorInsufficientDriver")), "older driver", case_of(error("cudaErrorNoDevice"))),
    ("hardware_fault", case_of({"kind": "xid", "xid": 79}), "Xid 79", case_of({"kind": "xid", "xid": 13}, {"kind": "xid", "xid": 43})),
    ("hardware_fault", case_of({"kind": "other", "tool": "driver", "message": "NVRM: GPU has fallen off the bus"}), "no Xid", case_of({"kind": "other", "message": "has fallen off the bus"})),
    ("null_pointer", page_fault("GRAPHICS"), "0x0", page_fault("HOST0")),
    ("wrong_architecture", no_image("cudaLaunchKernel"), "no build", no_image("cudaFuncGetAttributes")),
    ("launch_exceeds_limit", rounded_up("table"), "227 KiB", rounded_up("ncu")),
    ("launch_exceeds_limit", kitlib.loads("out of resource: threads, Required: 2048, Hardware limit: 1024", "a.log"), "Required: 2048", case_of()),
    ("fragmentation", out_of_memory(9, 24, 4, 10, 8), "with the GPU's free 4 GiB", out_of_memory(9, 24, 7, 14, 2.5)),
    ("fragmentation", out_of_memory(2, 8, 0, 4, 3), "= 3 GiB", out_of_memory(2, 8, 0, 19, 3)),
    ("working_set_too_large", out_of_memory(0.1, 2, 0, 1.05, 0), "against 2 GiB", out_of_memory(0.1, 2, 0, 0.5, 0)),
    ("working_set_too_large", out_of_memory(2, 80, 1, 30, 0, "this process has 79.00 GiB"), "49 GiB that this process holds", out_of_memory(2, 80, 1, 30, 0, "this process has 31.00 GiB")),
    ("hardware_fault", case_of(error("CUDA_ERROR_ECC_UNCORRECTABLE")), "damaged", case_of(error("cudaErrorLaunchFailure"))),
    ("hardware_fault", case_of({"kind": "xid", "xid": 172}), "SRAM", case_of({"kind": "xid", "xid": 46}, {"kind": "xid", "xid": 154})),
    ("use_after_free", case_of(fault(0, 64, message="Use-after-free on allocation")), "64 bytes was freed", case_of(fault(0, 64, message="Use-before-alloc on allocation"))),
    ("watchdog_timeout", case_of(error("CUDA_ERROR_LAUNCH_TIMEOUT")), "seconds", case_of(error("cudaErrorLaunchFailure"))),
    ("driver_setup", case_of(error("cudaErrorSystemDriverMismatch")), "SystemDriverMismatch", case_of(error("cudaErrorInsufficientDriver"))),
    ("driver_setup", case_of(said("no_driver", "warning")), "its words", case_of(said("no_driver", "warning"), error("cudaErrorIllegalAddress"))),
    ("library_mismatch", case_of(said("library_version")), "its words", case_of(error("CUDNN_STATUS_BAD_PARAM"))),
    ("library_mismatch", case_of(said("library_missing", "warning")), "its words", case_of(said("library_missing", "warning"), {"kind": "out_of_memory"})),
    ("host_shared_memory", case_of(said("host_shared_memory")), "not the GPU's", case_of(error("ncclSystemError"))),
    ("collective_timeout", case_of(said("collective_timeout") | {"process_rank": 3}), "Rank 3 timed out", case_of({"kind": "out_of_memory"}, said("collective_timeout"))),
    ("fragmentation", out_of_memory(8, 48, 0.5, 46, 0, "with 30.00 GiB allocated in private pools"), "46 GiB reserved − 16 GiB", out_of_memory(8, 48, 0.5, 46, 0)),
    ("fragmentation", pooled(stream=7), "= 64 MiB", pooled(stream=0)),
    ("fragmentation", pooled(pool="private"), "= 64 MiB", pooled(pool="large")),
    ("report_incomplete", case_of({"kind": "tool_error", "reason": "step_limit", "message": "Stopped"}), "Stopped", tool_error("Stopped")),
    ("store_outside_view", in_triton(fault(200, 600, reason="outside_view", shape="(50,)", occurrences=14)), "14 elements", in_triton(fault(600, 600))),
    ("configurations_disagree", of_tuning("configurations_disagree"), "in 3 elements", of_tuning("tuning_accumulates")),
    ("tuning_accumulates", of_tuning("tuning_accumulates"), "out[0] is", of_tuning("configurations_disagree")),
    ("view_taken_as_dense", expanded(3068), "reaches element 767", expanded(3072)),
    ("needs_atomic", between_programs("read", "write"), "by program (1,0,0)", between_programs("write")),
    ("missing_fence", between_programs("read", reason="missing_release"), "by program (0,0,0)", between_programs("read")),
    ("bad_free", case_of({"kind": "invalid_free"}), "1 free failed", case_of({"kind": "invalid_free", "severity": "info"})),
    ("leak", case_of({"kind": "leak", "bytes": KIB}), "1 KiB in all", case_of({"kind": "unused_memory", "bytes": KIB})),
    ("elements_for_bytes", case_of(fault(396, 100, log_line=1)), "100 elements of 4 bytes", case_of(fault(200, 100, log_line=1))),
    ("wrong_leading_dimension", case_of(copy(384, 0, 240) | {"reason": "leading_dimension"}), "byte 384", case_of(copy(384, 0, 240))),
    ("overlapping_copy", case_of(copy(8, 4, 400) | {"reason": "overlapping_copy"}), "8 bytes", case_of(copy(8, 4, 400))),
    ("copy_past_end", case_of(copy(4, 400, 400)), "400 + 4 bytes = 404", case_of(copy(4, 4000, 400))),
    ("copy_past_end", case_of(copy(128, 384, 400)), "384 + 128 bytes = 512", case_of(copy(128, -4, 400))),
    ("wrong_side_pointer", case_of(fault(0, 8, reason="host_pointer")), "pageable", case_of(fault(8, 8))),
    ("stream_race", between_streams(), "on stream 2", race("global", ("read", 4))),
    ("checker_did_not_run", tool_error("Device not supported"), "not supported", tool_error("Error buffer overflow")),
    ("checker_did_not_run", case_of(source={"format": "run"}), "no launches", case_of(source={"format": "run"}, launches=[launch(1, 1)])),
    ("report_incomplete", case_of(source={"complete": False}), "no closing summary", case_of(source={"complete": True})),
    ("report_incomplete", case_of(source={"complete": False, "format": "run"}), "exception", case_of(source={"format": "run"})),
    ("report_incomplete", strided(GIB, declared=150), "150 − 100 = 50", strided(GIB, declared=100)),
    ("report_incomplete", racecheck_summary(2), "warnings", racecheck_summary(0)),
    ("report_incomplete", tool_error("Maximum number of hazards reached", "warning"), "Maximum", tool_error("Device not supported")),
    ("host_memory", case_of({"kind": "out_of_memory", "reason": "pinned_memory", "bytes": GIB}), "request for 1 GiB", case_of({"kind": "out_of_memory", "bytes": GIB})),
    ("dangling_argument", case_of(fault(8, None, reason="dangling_argument", subject="out")), "out is 0x7f0000000000", case_of(fault(8, None, subject="out"))),
    ("bad_index_in_data", case_of(fault(3600, 40), chains=[{"finding_id": 0, "launch_id": 0, "event": "load", "name": "ids", "element": 37, "value": "900", "line": 2, "shift": 900, "length": 10}]), "ids[37] is 900", case_of(fault(3600, 40))),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "case", "arithmetic", "near_miss"), EXAMPLES, ids=[row[0] for row in EXAMPLES])
def test_a_rule_fires_on_its_evidence_and_not_on_a_near_miss(rule, case, arithmetic, near_miss):
    (diagnosis,) = kitlib.diagnose(case).query("rule == @rule").itertuples()
    assert arithmetic in diagnosis.evidence
    assert "a.log" in diagnosis.cites
    assert all(case.frames[name].loc[labels].size for name, labels in diagnosis.rows.items())
    assert rule not in set(kitlib.diagnose(near_miss)["rule"])


def test_every_rule_has_an_example():
    assert {rule.__name__ for rule in [*rules.CAUSES, *rules.CAVEATS]} == {row[0] for row in EXAMPLES}


def test_a_finding_gets_only_its_deepest_cause():
    assert kitlib.diagnose(strided(GIB, [launch(40, 64)]))["rule"].tolist() == ["size_wrapped_32bit"]


def test_accesses_that_lack_one_guard_have_one_cause():
    other_buffer = {"line": 4, "alloc_name": "out", "alloc_address": BUFFER + MIB}
    (cause,) = kitlib.diagnose(case_of(fault(1000, 1000), fault(1000, 1000) | other_buffer)).itertuples()
    assert cause.problem_ids == [0, 1]
    assert cause.evidence.endswith("The same thread is the first to go wrong with out at a.cu:4.")


@pytest.mark.parametrize("apart", [{"thread_x": 9}, {"kernel": "scale"}, {"launch_id": 1}])
def test_overruns_that_start_in_other_threads_have_their_own_causes(apart):
    case = case_of(fault(1000, 1000), fault(1000, 1000, line=4) | apart)
    assert kitlib.diagnose(case)["problem_ids"].tolist() == [[0], [1]]


def test_copies_past_the_end_of_one_buffer_are_one_cause():
    other = copy(404, 0, 400, line=9, alloc_address=0)
    case = case_of(copy(404, 0, 400), copy(404, 0, 400, line=7), other)
    assert kitlib.diagnose(case)["problem_ids"].tolist() == [[0, 1], [2]]


def test_a_copy_to_an_empty_buffer_is_not_divided_by_its_size():
    assert kitlib.diagnose(case_of(copy(4, 0, 0)))["rule"].tolist() == ["copy_past_end"]


@pytest.mark.parametrize(
    ("device_frames", "blames_the_call"),
    [
        ([("cub/kernel.cuh", 9)], True),
        ([("a.cu", 3), ("cub/kernel.cuh", 9)], False),
        ([("cub/block_load.cuh", 9), ("a.cu", 3)], False),
        ([(None, None)], False),
    ],
)
def test_an_overrun_in_a_librarys_kernel_is_blamed_on_the_call(device_frames, blames_the_call):
    frames = [("device", *frame) for frame in device_frames] + [("host", "a.cu", 20)]
    backtraces = [
        {"stack_id": 0, "depth": depth, "side": side, "file": file, "line": line}
        for depth, (side, file, line) in enumerate(frames)
    ]
    (advice,) = kitlib.diagnose(case_of(fault(1000, 1000, stack_id=0), backtraces=backtraces))["advice"]
    assert ("what your call gives it" in advice) == blames_the_call


def test_an_overrun_is_not_blamed_on_the_buffers_that_it_passes():
    neighbour = {"alloc_address": BUFFER + 2040, "alloc_bytes": 8}
    own = [fault(1024 + 4 * thread, 1024, thread, 1) for thread in range(3)]
    passing = [
        fault(2048 + 4 * thread, 1024, thread, 2) | neighbour | {"offset": 8 + 4 * thread} for thread in range(3)
    ]
    assert (
        "has 1,024 bytes and the faults start at offset 1,024: 6"
        in kitlib.diagnose(case_of(*passing, *own)).evidence[0]
    )


def test_one_sources_launch_does_not_explain_anothers_faults():
    case = strided(GIB) + case_of(launches=[launch(40, 64)])
    assert kitlib.diagnose(case)["rule"].tolist() == ["missing_bounds_guard"]


def test_a_cause_in_many_logs_is_told_once():
    table = kitlib.diagnose(kitlib.Case.concat([case_of(fault(1000, 1000, log_line=7))] * 5))
    assert table["problem_ids"].tolist() == [[0]]
    assert table["cites"].item().endswith("a.log, line 7; …")


def test_an_echo_is_not_diagnosed():
    case = case_of({"kind": "hardware_exception"}, error("cudaErrorMisalignedAddress", caused_by=0))
    assert kitlib.diagnose(case).empty


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (case_of(source={"complete": True, "declared_errors": 0}), "clean"),
        (case_of({"kind": "other", "severity": "info"}), "clean"),
        (case_of({"kind": "leak", "severity": "warning"}, source={"complete": False}), "findings"),
        (training(keep=True), "findings"),
        (case_of(source={"complete": False}), "not checked"),
        (case_of(source={"complete": True, "declared_errors": 3}), "not checked"),
        (case_of(source={"format": "unknown"}), "not checked"),
        (tool_error("Device not supported"), "not checked"),
        (kitlib.Case.from_rows(), "not checked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_status(case, expected):
    assert status(case) == expected


def optional_fields(case):
    required = {"source_id", "finding_id", "kind"}
    frames = {name: frame for name, frame in case.frames.items() if len(frame)}
    known = [(name, column) for name, frame in frames.items() for column in frame.dropna(axis=1, how="all")]
    return [(name, column) for name, column in known if column not in required]


def assert_is_told_without(case, missing):
    for name, column in missing:
        frame = case.frames[name]
        case = replace(case, **{name: frame.assign(**{column: frame[column][:0].reindex(frame.index)})})
    words = str(kitlib.diagnose(case)[["summary", "evidence", "advice"]].to_numpy().tolist()) + repr(case)
    assert "None" not in words
    assert "<NA>" not in words


@given(st.sampled_from([row[1] for row in EXAMPLES]), st.randoms(use_true_random=False))
@settings(max_examples=20)
def test_missing_fields_never_break_a_rule_or_show_in_its_words(case, random):
    assert_is_told_without(case, [field for field in optional_fields(case) if random.random() < 0.2])


@pytest.mark.slow
@pytest.mark.parametrize("case", [row[1] for row in EXAMPLES], ids=[row[0] for row in EXAMPLES])
def test_a_rule_does_without_each_of_its_fields(case):
    for field in optional_fields(case):
        assert_is_told_without(case, [field])
