"""The dumps are a GPU's. What cuda-gdb and the programs' own planted faults say of them is the truth here."""

import gzip
import io
import lzma
import pickle
import random
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from dump_editing import FOLDER, MEMORY, Dump, path_of

import kitlib
from kitlib import cli
from kitlib.analysis import analyse
from kitlib.readers import input_limits
from kitlib.readers.dumps.sections import Kind


def errors(case):
    return case.findings[case.findings["severity"] == "error"]


def index(row, name):
    return None if pd.isna(row[f"{name}_x"]) else tuple(row[f"{name}_{axis}"] for axis in "xyz")


def commands(case):
    return " ".join(step.command or step.why for step in analyse(case).next_steps)


@pytest.mark.parametrize(
    ("name", "kind", "kernel", "line", "block", "thread"),
    [
        ("gather", "invalid_access", "gather", 66, (3, 0, 0), None),
        ("light", "invalid_access", "gather", 66, (3, 0, 0), None),
        ("beside", "invalid_access", "gather", 66, (3, 0, 0), None),
        ("debug", "invalid_access", "count_labels", 11, (1, 2, 0), None),
        ("dynamic", "invalid_access", "stage", 42, (0, 0, 0), None),
        ("linked", "invalid_access", "linked", 4, (0, 0, 0), None),
        ("misaligned", "misaligned_access", "copy4", 71, (0, 0, 0), None),
        ("assert", "device_assert", "check", 75, (1, 0, 0), (44, 0, 0)),
        ("trap", "hardware_exception", "give_up", 79, (0, 0, 0), None),
        ("numba", "invalid_access", "neighbours", 14, (1, 0, 0), None),
        ("paged_attention", "invalid_access", "attend", 20, (3, 0, 0), None),
        ("hang", "hang", "meet", 92, (4, 0, 0), None),
    ],
)
def test_a_dump_gives_its_fault(name, kind, kernel, line, block, thread):
    [(_, fault)] = errors(kitlib.load(path_of(name))).iterrows()
    assert (fault.kind, fault.kernel, fault.line) == (kind, kernel, line)
    assert (index(fault, "block"), index(fault, "thread")) == (block, thread)


def test_a_dump_gives_its_launch_gpu_and_memory():
    case = kitlib.load(path_of("debug"))
    launch = case.launches.iloc[0]
    assert (index(launch, "grid_dim"), index(launch, "block_dim"), launch.registers) == ((2, 4, 1), (16, 8, 1), 28)
    assert case.devices[["name", "compute_capability", "sm_count"]].values.tolist() == [["NVIDIA H200", "9.0", 132]]
    assert case.sources[["format", "tool_version"]].values.tolist() == [["core dump", "580.178"]]
    assert set(kitlib.load(path_of("managed")).allocations["name"]) == {"global memory", "managed memory"}


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("gather", [("sm_32_intrinsics.hpp", 134), ("crashes.cu", 66)]),
        ("indirect", [("crashes.cu", 83), ("crashes.cu", 86)]),
        ("linked", [("other_part.cu", 4), ("main_part.cu", 7)]),
    ],
)
def test_the_backtrace_has_inlined_and_real_calls(name, frames):
    calls = kitlib.load(path_of(name)).backtraces
    assert list(zip(calls["file"].str.rpartition("/")[2], calls["line"], strict=True)) == frames


def test_a_hang_is_on_the_warp_that_the_rest_wait_for():
    case = kitlib.load(path_of("hang"), FOLDER / "programs/crashes.cu")
    standing = case.warps.groupby(["line", "state"], observed=True).size().to_dict()
    assert standing == {(92, "running"): 1, (93, "waiting"): 3, (96, "running"): 5, (98, "waiting"): 15}
    assert case.warps.query("line == 96")["active_lanes"].eq(1).all()
    assert kitlib.diagnose(case).empty, "one moment does not show that the loop is endless"
    assert "kitlib.plot.warps" in commands(case)
    assert kitlib.plot.warps(case).title == "Warp 2 of block 4 is still at crashes.cu:92, with 18 others at a barrier"


def test_a_dump_of_an_idle_gpu_points_to_the_host():
    case = kitlib.load(path_of("idle"))
    assert errors(case)["kind"].tolist() == ["hang"]
    assert "gdb" in commands(case)


@pytest.mark.parametrize(
    ("name", "step", "why"),
    [("light", "CUDA_COREDUMP_GENERATION_FLAGS=", "no global memory"), ("bare", "-lineinfo", "no line information")],
)
def test_a_dump_that_cannot_be_replayed_says_what_to_change(name, step, why):
    case = kitlib.load(path_of(name))
    assert index(errors(case).iloc[0], "block") == (3, 0, 0)
    assert step in commands(case)
    assert "replay" not in commands(case)
    with pytest.raises(kitlib.KitlibError, match=why):
        kitlib.replay(case)


@pytest.mark.parametrize("name", ["gather", "misaligned"])
def test_show_says_that_a_dump_can_be_replayed_even_beside_a_cause(name, capsys):
    assert cli.main(["show", str(path_of(name))]) == 1
    assert "kitlib replay" in " ".join(capsys.readouterr().out.split())


def test_an_unexplained_illegal_access_asks_for_a_dump_unless_there_is_one():
    log = kitlib.loads("RuntimeError: CUDA error: an illegal memory access was encountered")
    assert "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 CUDA_COREDUMP_FILE=" in commands(log)
    assert "COREDUMP" not in commands(log + path_of("gather"))


@pytest.mark.parametrize("gone", [[Kind.WARPS], [Kind.BLOCKS], [Kind.BLOCKS, Kind.GRIDS]])
def test_the_sm_has_the_exception_of_a_warp_that_left(gone):
    dump = Dump.named("gather")
    for section in dump.of_kind(*gone):
        section.data = b""
    [(_, fault)] = errors(kitlib.loads(bytes(dump))).iterrows()
    assert (fault.kind, fault.kernel, fault.line, index(fault, "block")) == ("invalid_access", "gather", 66, None)


# The sizes of the records of driver 346, and of one that is yet to come.
@pytest.mark.parametrize("sizes", [(72, 104, 8, 24, 32, 48), (128, 200, 64, 96, 104, 72)])
def test_other_drivers_have_records_of_other_sizes(sizes):
    dump = Dump.named("indirect")
    before = kitlib.loads(bytes(dump))
    for kind, size in zip(
        (Kind.DEVICES, Kind.GRIDS, Kind.SMS, Kind.BLOCKS, Kind.WARPS, Kind.LANES), sizes, strict=True
    ):
        for section in dump.of_kind(kind):
            section.data = b"".join(record[:size].ljust(size, b"\xee") for record in section.records())
            section.record_size = size
    dump.of_kind(Kind.METADATA)[0].drop()
    after = kitlib.loads(bytes(dump))
    for frame in ("findings", "backtraces", "launches", "warps"):
        pd.testing.assert_frame_equal(after.frames[frame], before.frames[frame])


def test_a_dump_may_be_of_any_size_and_have_any_number_of_sections(tmp_path):
    dump = Dump.named("gather")
    for number in range(66_000):
        dump.add_memory(0x7000_0000_0000 + (number << 21), hole=1 << 16)
    path = dump.write(tmp_path / "core")
    assert path.stat().st_size > input_limits.MAX_BYTES
    case = kitlib.load(path)
    assert errors(case)["line"].tolist() == [66]
    assert len(case.allocations) > 66_000


def test_a_dump_is_read_however_it_is_packed(tmp_path):
    data = bytes(Dump.named("gather"))
    with zipfile.ZipFile(tmp_path / "sent.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run/core.1234", data)
    (tmp_path / "core.gz").write_bytes(gzip.compress(data, 1))
    case = kitlib.load(tmp_path, io.BytesIO(data))
    assert errors(case)[["launch_id", "line"]].values.tolist() == [[0, 66], [1, 66], [2, 66]]
    assert list(pickle.loads(pickle.dumps(case)).recordings) == [0, 1, 2]


def test_a_compressed_dump_may_be_mostly_zeros_but_no_bomb(monkeypatch):
    dump = Dump.named("gather")
    dump.add_memory(0x7000_0000_0000, hole=48 << 20)
    packed = lzma.compress(bytes(dump), preset=0)
    assert errors(kitlib.loads(packed))["line"].tolist() == [66]
    monkeypatch.setattr(input_limits, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(input_limits, "MAX_DUMP_EXPANSION", 100)
    with pytest.raises(kitlib.ReadError, match="unpack it first"):
        kitlib.loads(packed)


def test_loading_needs_no_engine():
    code = "import sys, kitlib; repr(kitlib.load(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path_of("gather")], text=True).split()
    assert "kitlib.readers.dumps.rows" in modules
    assert not {"kitlib.running", "numba"} & set(modules)


@pytest.mark.parametrize("kept", [20, 64, 70_000, -1])
def test_a_dump_that_is_cut_short_says_so(kept):
    with pytest.raises(kitlib.ReadError, match="cut short"):
        kitlib.loads(bytes(Dump.named("gather"))[:kept])


def damaged_copies(name, count):
    """Each has a few wrong words, in its tables, its cubin or its list of sections."""
    dump = Dump.named(name)
    for piece in dump.of_kind(*MEMORY):
        piece.data = piece.data[: 1 << 14]
    data = bytes(dump)
    parts = [(each.offset, each.size) for each in dump.sections if each.data and each.kind not in MEMORY]
    cubin = dump.of_kind(Kind.CUBIN)[0]
    table_bytes = 64 * len(dump.sections)
    parts += [(0, 64), (len(data) - table_bytes, table_bytes), (cubin.offset, cubin.size)] * 3
    chance = random.Random(name)
    for _ in range(count):
        copy = bytearray(data)
        start, size = chance.choice(parts)
        for _ in range(chance.choice([1, 3, 30])):
            word = chance.choice([b"\0" * 4, b"\xff" * 4, b"\1", chance.randbytes(1), chance.randbytes(8)])
            position = min(start + chance.randrange(size), len(copy) - len(word))
            copy[position : position + len(word)] = word
        yield bytes(copy)


@pytest.mark.filterwarnings("ignore::kitlib.KitlibWarning")
@pytest.mark.parametrize("count", [10, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["indirect", "paged_attention"])
def test_a_damaged_dump_is_refused_or_read_and_never_clean(name, count):
    statuses = set()
    for data in damaged_copies(name, count):
        try:
            case = kitlib.loads(data)
            assert repr(case)
            statuses.add(kitlib.status(case))
        except kitlib.ReadError:
            statuses.add("refused")
    assert "findings" in statuses
    assert "clean" not in statuses
