"""Memory as TensorFlow, XLA, JAX, RMM and PyTorch's profiler tell it."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import GIB, MIB, SAMPLES, assert_rows, quietly

import kitlib

FAILURE = (
    "Allocator (GPU_1_bfc) ran out of memory trying to allocate 3.00GiB (rounded to 3221225472)requested by op Mul"
)
CHUNKS = [
    f"Next region of size {8 * GIB}",
    f"InUse at 7f0000000000 of size {2 * GIB} next 1",
    f"Free  at 7f0080000000 of size {2 * GIB} next 2",
    f"InUse at 7f0100000000 of size {2 * GIB} next 3",
    f"Free  at 7f0180000000 of size {2 * GIB} next 18446744073709551615",
]
SIZES = [f"2 Chunks of size {2 * GIB} totalling 4.00GiB", "Sum Total of in-use chunks: 4.00GiB"]
STATS = f"Limit:      {8 * GIB}\nInUse:      {4 * GIB}\nMaxInUse:      {8 * GIB}\nNumAllocs:      4\n"


def bfc(*lines):
    return "".join(f"2024-05-06 07:08:09.101112: I tsl/framework/bfc_allocator.cc:1095] {line}\n" for line in lines)


def held(case):
    return case.allocations.groupby("state", observed=True)["bytes"].sum().to_dict()


def test_a_whole_dump_gives_each_chunk_once():
    case = kitlib.loads(bfc(FAILURE, *CHUNKS, *SIZES, "Stats: ") + STATS)
    assert_rows(case.findings, {"bytes": 3 * GIB, "device": 1, "limit_bytes": 8 * GIB})
    chunk = {"bytes": 2 * GIB, "device": 1, "segment_address": 0x7F0000000000, "log_line": 1}
    assert_rows(case.allocations, *(chunk | {"state": state} for state in ["active", "cached"] * 2))
    (cause,) = kitlib.diagnose(case).itertuples()
    assert cause.rule == "fragmentation"
    assert "PYTORCH" not in cause.advice


@pytest.mark.parametrize(
    "pasted",
    [bfc(*CHUNKS[3:4], *SIZES) + STATS, bfc(*SIZES), bfc(SIZES[1]), bfc(CHUNKS[1], CHUNKS[3]), bfc(FAILURE) + STATS],
    ids=["its end", "its sizes", "its sum", "its chunks", "its ends"],
)
def test_any_part_of_a_dump_is_one_failure_with_the_same_total(pasted):
    case = kitlib.loads(pasted)
    assert_rows(case.findings, {"kind": "out_of_memory"})
    assert held(case) == {"active": 4 * GIB}


def test_an_old_dump_has_other_words():
    case = kitlib.loads(bfc("Chunk at 0x1020dc00000 of size 1280", "Free at 0x1020dc00500 of size 256"))
    assert held(case) == {"active": 1280, "cached": 256}


def test_the_hosts_dump_is_not_the_gpus_memory():
    case = kitlib.loads(bfc(FAILURE.replace("GPU_1_bfc", "gpu_host_bfc"), *CHUNKS, *SIZES) + STATS)
    assert case.allocations.empty
    assert kitlib.diagnose(case)["rule"].tolist() == ["host_memory"]


def test_a_limit_of_zero_is_no_limit():
    case = kitlib.loads(bfc(FAILURE) + STATS.replace(f"Limit:      {8 * GIB}", "Limit:      0"))
    assert_rows(case.findings, {"limit_bytes": None})


def test_xlas_asynchronous_allocator_names_its_gpu():
    case = kitlib.loads(
        "E gpu_cudamallocasync_allocator.cc:306] gpu_async_2 cuMemAllocAsync failed to allocate 8589934592 bytes: "
        "CUDA error: out of memory (CUDA_ERROR_OUT_OF_MEMORY)\n"
        " Reported by CUDA: Free memory/Total memory: 1024/4096000000\n"
    )
    assert_rows(case.findings, {"bytes": 8 * GIB, "device": 2})
    assert_rows(case.devices, {"free_bytes": 1024, "total_bytes": 4096000000})


@pytest.mark.parametrize("first_line", [0, 1, 2])
def test_xlas_buffers_add_up_to_its_total(first_line):
    lines = (SAMPLES / "more/allocator_dump_xla.log").read_text().splitlines()
    case = kitlib.loads("\n".join(lines[first_line:]))
    assert len(case.findings) == 1
    assert held(case) == {"active": 15.5 * GIB}
    assert {"f32[8192,8192,32]", "f32[327680,1024]"} < set(case.allocations["name"])


@pytest.mark.parametrize(("retry", "severity"), [("", "error"), ("7,10:02:13.1,allocate,0x7a00,4096,0\n", "warning")])
def test_a_failure_of_rmm_that_a_retry_overcomes_is_a_warning(retry, severity):
    case = kitlib.loads(f"7,10:02:12.771208,allocate failure,0,4096,0x55d0\n{retry}")
    assert_rows(case.findings, {"bytes": 4096, "severity": severity})


@pytest.mark.parametrize(
    "text",
    [
        "Thread,Time,Action,Pointer,Size,Stream\n7,10:02:11.1,allocate,0x7a00,4096,0\n7,10:02:12.1,free,0x7a00,4096,0\n",
        "7;10:02:11.1;allocate;0x7a00;4096;0\nsaving\n7;10:02:12.1;free;0x7a00;4096;0\n",
        'size\tNote\tpointer\taction\n"4,096"\tx\t0x7a00\tallocate\n4096.0\t\t0x7a00\tfree\n',
    ],
    ids=["as written", "with no header", "from a spreadsheet"],
)
def test_rmms_log_is_a_table(text):
    block = {"address": 0x7A00, "bytes": 4096}
    assert_rows(kitlib.loads(text).memory_events, block | {"action": "alloc"}, block | {"action": "free"})


def test_an_unreadable_size_in_rmms_log_is_told():
    with pytest.warns(kitlib.KitlibWarning, match="line 3: bytes '#REF!' is unreadable"):
        case = kitlib.loads("Action,Pointer,Size\nallocate,0x7a00,4096\nallocate,0x9a00,#REF!\n")
    assert len(case.memory_events) == 1


def test_a_timeline_may_be_pasted_as_code():
    assert_rows(kitlib.loads("It has:\n```json\n[[-1, 1, 512, 0]]\n```\n").memory_events, {"bytes": 512})


def test_a_tensor_that_changes_its_category_is_freed_as_what_it_became():
    now = 1_700_000_000 * 10**9
    rows = [[-1, 1, MIB, 0], [now, 2, 512, 7], [now + 1, 3, -512, 7], [now + 1, 3, 512, 5], [now + 2, 4, -512, 5]]
    assert_rows(
        kitlib.loads(json.dumps(rows)).memory_events,
        {"action": "alloc", "role": "parameters", "time": None},
        {"action": "alloc", "role": "gradients"},
        {"action": "free", "role": "gradients"},
    )


def test_a_printed_matrix_is_no_timeline():
    assert quietly("[[1, 2, 3, 4], [2, 2, 5, 1]]").memory_events.empty


def test_a_timeline_of_totals_is_refused_with_the_export_that_is_read():
    with pytest.raises(kitlib.ReadError, match=r"raw\.json\.gz"):
        kitlib.loads(json.dumps([[1, 2], [[0] * 9, [0] * 9]]))


@given(st.data())
def test_a_damaged_jax_profile_is_read_or_refused(data):
    profile = bytearray(gzip.decompress((SAMPLES / "h200/jax_memory.prof").read_bytes()))
    position = data.draw(st.integers(0, len(profile) - 1))
    profile[position : position + data.draw(st.integers(0, 50))] = data.draw(st.binary(max_size=4))
    try:
        assert len(quietly(bytes(profile)).sources) == 1
    except kitlib.ReadError as error:
        assert "pasted text: " in str(error)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("cudaHostAlloc failed to allocate 8 GiB: out of memory", 8 * GIB),
        ("W gpu_host_allocator.h:46] could not allocate pinned host memory of size: 1073741824", GIB),
        (
            "========= Program hit cudaErrorMemoryAllocation (error 2) on CUDA API call to "
            "cudaMallocHost.\n========= ERROR SUMMARY: 1 error",
            None,
        ),
        (
            'File "_utils/pin_memory.py", line 58, in pin_memory\nRuntimeError: CUDA error: out of memory',
            None,
        ),
    ],
)
def test_pinned_memory_is_the_hosts(text, size):
    case = kitlib.loads(f"GPU 0: total 4 GiB, free 1 GiB\n{text}")
    assert_rows(case.findings, {"kind": "out_of_memory", "bytes": size})
    assert kitlib.diagnose(case)["rule"].tolist() == ["host_memory"]


def test_a_hosts_name_does_not_make_a_failure_the_hosts():
    assert kitlib.diagnose(kitlib.loads("ERROR on host gpu7: cudaMalloc failed: out of memory")).empty


def test_a_summary_does_not_count_again_the_error_above_it():
    summary = (SAMPLES / "h200/summary_oom.log").read_text()
    assert kitlib.status(kitlib.loads(summary)) == "findings"
    assert len(kitlib.loads(f"RuntimeError: CUDA error: out of memory\n{summary}").findings) == 1
