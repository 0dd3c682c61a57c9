"""Nsight Systems, dmon, DCGM, and what else reporters send beside a log."""

import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import GIB, MIB, SAMPLES, assert_rows, quietly

import kitlib

EXPORT = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, 'stage(float *)'), (2, 'cudaMalloc_v3020'), (3, 'cudaEventQuery_v3020'),
    (4, 'cudaDeviceSynchronize_v3020'), (5, 'cudaFree_v3020');
CREATE TABLE TARGET_INFO_GPU (id, name, busLocation, totalMemory, smCount, computeMajor, computeMinor);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'Tesla T4', '0000:3b:00.0', 16e9 | 0, 40, 7, 5),
    (1, 'NVIDIA H200', '0000:4b:00.0', 150e9 | 0, 132, 9, 0);
CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (1, 0, 77);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, deviceId, demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ,
    registersPerThread, staticSharedMemory, dynamicSharedMemory, sharedMemoryExecuted);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (9, 0, 1, 8, 2, 1, 64, 1, 1, 16, 0, 0, 0),
    (5, 0, 1, 1200, 1, 1, 384, 1, 1, 16, 448, 232000, 233472);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, nameId, returnValue);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 2, 0), (2, 2, 2), (6, 3, 600), (10, 4, 700), (11, 5, 700);
CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (start, deviceId, address, bytes, memKind, memoryOperationType);
INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (1, 0, 4096, 512, 2, 0), (2, 0, 8192, 64, 1, 0),
    (3, 0, 4096, 512, 2, 1);
"""


def exported(script):
    connection = sqlite3.connect(":memory:")
    connection.executescript(script)
    return connection.serialize()


def test_an_export_gives_launches_gpus_failed_calls_and_memory():
    case = kitlib.loads(exported(EXPORT))
    assert_rows(case.launches, {"kernel": "stage(float *)", "shared_bytes": 232448}, {"grid_dim_x": 8, "grid_dim_y": 2})
    assert_rows(case.devices, {"device": None}, {"device": 0, "compute_capability": "9.0", "pci_bus_id": "0000:4b:00"})
    assert_rows(
        case.findings,
        {"kind": "out_of_memory", "api": "cudaMalloc", "severity": "warning"},
        {"error_name": "cudaErrorIllegalAddress", "severity": "error", "caused_by": None},
        {"api": "cudaFree", "caused_by": 1},
    )
    assert_rows(case.memory_events, {"action": "alloc", "bytes": 512}, {"action": "free", "address": 4096})
    assert kitlib.diagnose(case).empty


def test_a_view_in_place_of_a_table_is_not_run():
    endless = "WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT start FROM n"
    script = f"CREATE TABLE StringIds (id, value); CREATE VIEW CUPTI_ACTIVITY_KIND_KERNEL AS {endless};"
    assert kitlib.loads(exported(script)).launches.empty


def test_another_database_is_refused():
    with pytest.raises(kitlib.ReadError, match="not one of Nsight Systems"):
        kitlib.loads(exported("CREATE TABLE notes (text);"))


@given(st.data())
def test_a_damaged_export_is_read_or_refused(data):
    export = bytearray(exported(f"PRAGMA page_size = 512; {EXPORT}"))
    position = data.draw(st.integers(16, len(export) - 1))
    export[position : position + data.draw(st.sampled_from([1, 4, len(export)]))] = data.draw(st.binary(max_size=4))
    try:
        assert len(kitlib.loads(bytes(export)).sources) == 1
    except kitlib.ReadError as error:
        assert "pasted text: " in str(error)


@pytest.mark.parametrize("mark", ["", "// ", "#", "> ", "    "])
def test_a_text_table_ends_at_the_next_report(mark):
    text = (SAMPLES / "more/nsys_stats_text.log").read_text()
    text += "\n[7/8] Executing 'gpumemtimesum' stats report\n" + text.splitlines()[-1]
    case = kitlib.loads("".join(f"{mark}{line}\n" for line in text.splitlines()))
    assert_rows(case.launches, {"grid_dim_y": 68, "block_dim_y": 16}, {"kernel": "scale(float *, int)"})


def test_a_text_trace_has_empty_cells_and_grouped_thousands():
    case = kitlib.loads(
        " Start (ns)  CorrId  GrdX   BlkX  Reg/Trd  DymSMem (MB)  Bytes (MB)  Name\n"
        " ----------  ------  -----  ----  -------  ------------  ----------  ----------\n"
        "  4’012’201      88                                           8.389  [CUDA memset]\n"  # noqa: RUF001
        "  4’021’187      91  8’160   384      168         0.231              gemm<1,  2>\n"  # noqa: RUF001
    )
    assert_rows(case.launches, {"kernel": "gemm<1,  2>", "grid_dim_x": 8160, "shared_bytes": 231_000})


def test_a_decimal_comma_after_a_zero_groups_no_thousands():
    case = kitlib.loads("GrdX;BlkX;StcSMem (MB);Name\n132;384;0,231;gemm\n")
    assert_rows(case.launches, {"shared_bytes": 231_000})


@pytest.mark.parametrize(
    ("header", "command"),
    [
        ('"Time(%)","Time","Calls","Avg","Min","Max","Name"', "--print-gpu-trace"),
        (" Time (%)  Total Time (ns)  Instances  Avg (ns)  Max (ns)  StdDev (ns)   Name", "cuda_gpu_kern_gb_sum"),
    ],
)
def test_a_summary_of_times_is_told_the_report_that_has_dimensions(header, command):
    with pytest.warns(kitlib.KitlibWarning) as caught:
        kitlib.loads(header)
    assert command in str(caught[0].message)


def test_dmon_repeats_its_headings_and_counts_damage_once():
    sample = "# gpu     fb  dbecc\n# Idx     MB   errs\n    0   1024      0\n    1      -      2\n"
    case = kitlib.loads(sample * 2)
    assert_rows(case.devices, *[{"device": 0, "used_bytes": GIB}, {"device": 1, "used_bytes": None}] * 2)
    assert kitlib.diagnose(case)["summary"].tolist() == ["GPU 1 has a hardware fault."]


def test_dmon_with_times():
    case = kitlib.loads("#Time        gpu     fb\n#HH:MM:SS    Idx     MB\n 14:11:17      3     20\n")
    assert_rows(case.devices, {"device": 3, "used_bytes": 20 * MIB})
    assert str(kitlib.load(SAMPLES / "h200/dmon.log").devices["time"][0]) == "2026-12-31 14:11:17+00:00"


@pytest.mark.parametrize(
    "text",
    [
        "#Time, gpu, pwr (W), fb (MB)\n14:11:17, 3, 130, 20\n",
        '"fb";"dbecc";"gpu"\n"20";"0";"3"\n',
        "gpu\tpwr\tfb\n3\t130\t20\n3 epochs done\n",
    ],
)
def test_dmon_as_csv(text):
    assert_rows(kitlib.loads(text).devices, {"device": 3, "used_bytes": 20 * MIB})


@pytest.mark.parametrize("text", ["#gpu, pid, type, fb\n0, 4410, C, 20\n", "gpu,temp,sm\n0,41,9\n"])
def test_other_tables_of_gpus_are_not_dmons(text):
    assert quietly(text).devices.empty


def metric(name, value, gpu=0, more=""):
    return f'DCGM_FI_DEV_{name}{{gpu="{gpu}", UUID="GPU-{gpu}",modelName="NVIDIA A10"{more}}} {value}\n'


def test_dcgm_gives_a_row_for_each_gpu_and_scrape():
    scrape = "# HELP DCGM_FI_DEV_XID_ERRORS Value of the last XID error encountered.\n"
    scrape += metric("FB_USED", 2048) + metric("FB_USED", 0, gpu=1) + metric("FB_FREE", 20480)
    scrape += metric("XID_ERRORS", 0) + metric("XID_ERRORS", 79, gpu=1, more=',err_msg="GPU has fallen off the bus"')
    case = kitlib.loads(scrape * 2)
    assert_rows(
        case.devices, *[{"name": "NVIDIA A10", "used_bytes": 2 * GIB, "free_bytes": 20 * GIB}, {"device": 1}] * 2
    )
    assert_rows(case.findings, {"xid": 79, "device": 1, "severity": "warning"})
    assert_rows(kitlib.diagnose(case), {"rule": "hardware_fault", "confidence": "medium"})


def test_a_mig_slices_memory_is_not_the_gpus():
    case = kitlib.loads("".join(metric("FB_USED", 9, more=f',GPU_I_ID="{slice_id}"') for slice_id in (1, 2)))
    assert_rows(case.devices, {"used_bytes": None})


@pytest.mark.parametrize(
    ("text", "free"),
    [
        ("GPU 0: free 7342, total 15360", 7342 * MIB),
        ("GPU 0: free 7342, total 16106127360", 7342),
        ("GPU 0: free 7, total 15 GB", 7 * GIB),
        ("index,Memory Free,Memory Total\n0,7342,16106127360\n", 7342),
        ("index,Memory Free,Memory Total\n0,7342.0,15360.0\n", 7342 * MIB),
    ],
)
def test_a_gpus_memory_with_no_unit(text, free):
    assert_rows(kitlib.loads(text).devices, {"free_bytes": free, "total_bytes": 15 * GIB})


@pytest.mark.parametrize("width", [80, 93, 120])
def test_a_repeated_line_is_not_taken_for_a_wrap(width):
    lines = (
        f"step {step}: CUDA error: invalid argument at ".ljust(width - 14, "x") + "/solver.cu:214" for step in range(5)
    )
    case = kitlib.loads("".join(f"{line}\n30 of 90 tiles left\n" for line in lines))
    assert case.findings["line"].tolist() == [214] * 5


@pytest.mark.parametrize("form", ["`{}`", "```{}```", "It stops with: `{}`", "- `{}`", "`{}\nand so on`"])
@pytest.mark.parametrize(
    "line",
    [
        "CUDA Exception: Warp Misaligned Address",
        "GPUassert: an illegal memory access was encountered a.cu 3",
        "========= Invalid __global__ write of size 4 bytes",
    ],
)
def test_backticks_hide_no_error(line, form):
    columns = ["kind", "error_name", "line", "bytes"]
    assert kitlib.loads(form.format(line) + "\n").findings[columns].equals(kitlib.loads(line + "\n").findings[columns])


def test_julias_stack_leads_to_the_users_line():
    case = kitlib.loads(
        "ERROR: LoadError: CUDA error: an illegal memory access was encountered (code 700, ERROR_ILLEGAL_ADDRESS)\n"
        "Stacktrace:\n"
        "  [1] throw_api_error(res::CUDA.cudaError_enum)\n    @ CUDA ~/.julia/packages/CUDA/a1/lib/libcuda.jl:30\n"
        "  [2] macro expansion\n    @ ./task.jl:7 [inlined]\n"
        "  [3] relax!(u::CuArray{Float32, 2})\n    @ Main ~/my glacier/solve.jl:64\n"
        "in expression starting at ~/my glacier/solve.jl:90\n"
    )
    assert case.backtraces["function"].tolist() == ["throw_api_error", "macro expansion", "relax!"]
    assert_rows(kitlib.problems(case), {"file": "~/my glacier/solve.jl", "line": 64})


def test_a_bug_report_hides_no_xid_and_no_crash_beside_it():
    report = (SAMPLES / "more/bug_report_false_ending.log").read_text()
    routine = "ERROR: NVIDIA driver: Failed to initialize the GPU\nXorg[311]: segfault at 0 ip 00007f\n"
    assert quietly(report.replace("ERROR: Unable", routine + "ERROR: Unable")).findings.empty
    assert len(kitlib.loads(report.replace("ERROR: Unable", "NVRM: Xid (PCI:0000:3b:00): 79, lost\n")).findings) == 1
    assert kitlib.loads(f"Segmentation fault\n{report}").sources["ending"].item() == "Segmentation fault"
