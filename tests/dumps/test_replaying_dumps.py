import random
import sys
import zlib

import pytest
from dump_editing import FOLDER, MEMORY, Dump, path_of
from test_loading_dumps import commands, damaged_copies, errors, index

import kitlib
from kitlib import cli
from kitlib.readers.dumps.cubins import Cubin
from kitlib.readers.dumps.sections import Kind

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="kernels run only on Linux"),
    pytest.mark.filterwarnings("ignore:.*holds code and data"),
]

SOURCE = FOLDER / "programs/crashes.cu"
FAR = 3_000_000_019
NOWHERE = 0x7000_0000_0000


def replayed(dump):
    return kitlib.replay(kitlib.loads(bytes(dump)))


def messages(case):
    return " ".join(case.findings["message"])


@pytest.mark.parametrize(
    ("name", "line", "block", "thread"),
    [
        ("gather", 66, (3, 0, 0), (13, 0, 0)),
        ("managed", 66, (3, 0, 0), (13, 0, 0)),
        ("beside", 66, (3, 0, 0), (13, 0, 0)),
        ("debug", 11, (1, 2, 0), (5, 3, 0)),
        ("variables", 24, (0, 0, 0), (37, 0, 0)),
        ("dynamic", 42, (0, 0, 0), (200, 0, 0)),
        ("indirect", 83, (0, 0, 0), (21, 0, 0)),
        ("linked", 4, (0, 0, 0), (5, 0, 0)),
        ("assert", 75, (1, 0, 0), (44, 0, 0)),
        ("trap", 79, (0, 0, 0), (7, 0, 0)),
        ("numba", 14, (1, 0, 0), (83, 0, 0)),
        # The first warp had replaced its links with bad ones, and would fault too if it ran again.
        ("overwritten", 54, (0, 0, 0), (40, 0, 0)),
    ],
)
def test_a_replay_finds_the_guilty_thread(name, line, block, thread):
    case = kitlib.replay(path_of(name))
    [(_, fault)] = errors(case).iterrows()
    assert (fault.line, index(fault, "block"), index(fault, "thread")) == (line, block, thread)
    assert "The replay agrees with the dump" in repr(case)


@pytest.mark.parametrize(
    ("name", "cause"), [("null", "null_pointer"), ("misaligned", "misaligned_pointer"), ("host", "dangling_argument")]
)
def test_a_replay_names_the_cause(name, cause):
    assert kitlib.diagnose(kitlib.replay(path_of(name)))["rule"].tolist() == [cause]


def test_a_replay_has_real_addresses_and_claims_no_size():
    case = kitlib.replay(path_of("gather"))
    assert errors(case)["address"].item() == Dump.named("gather").argument(1) + FAR * 16 * 4
    assert case.findings["alloc_bytes"].isna().all()
    assert case.allocations["bytes"].isna().all()
    assert "which has" not in messages(case)


def test_a_fault_just_past_the_drivers_piece_is_no_overrun_of_a_buffer():
    dump = Dump.named("gather")
    piece = next(each for each in dump.of_kind(*MEMORY) if 0 <= dump.argument(1) - each.address < each.size)
    dump.store(dump.argument(0) + 8 * 397, "<q", (piece.address + piece.size - dump.argument(1)) // 64)
    case = replayed(dump)
    assert errors(case)["alloc_name"].isna().tolist() == [True]
    assert "missing_bounds_guard" not in kitlib.diagnose(case)["rule"].tolist()


@pytest.mark.parametrize(
    ("name", "source", "numbered", "named"),
    [
        ("gather", SOURCE, "param_0 param_1 param_2", "ids out rows"),
        ("numba", FOLDER / "programs/dumps.py", "param_0 param_1 param_2", "links out positions"),
        (
            "paged_attention",
            path_of("paged_attention").with_name("paged_attention.py"),
            "param_0 param_1 param_2 param_3 param_4 param_5",
            "keys lengths out page_table queries values",
        ),
    ],
)
def test_buffers_are_named_by_parameter(name, source, numbered, named):
    case = kitlib.load(path_of(name))
    assert sorted(kitlib.replay(case).accesses["buffer"].dropna().unique()) == numbered.split()
    with_source = kitlib.replay(case + source)
    assert sorted(with_source.accesses["buffer"].dropna().unique()) == named.split()
    assert len(with_source.listings)


def test_a_triton_kernel_that_lost_an_argument_gets_no_wrong_names(tmp_path):
    text = path_of("paged_attention").with_name("paged_attention.py").read_text()
    (source := tmp_path / "paged_attention.py").write_text(text.replace("attend(queries,", "attend(bias, queries,"))
    buffers = kitlib.replay(kitlib.load(path_of("paged_attention"), source)).accesses["buffer"]
    assert buffers.dropna().str.startswith("param_").all()


@pytest.mark.parametrize("pointer", [NOWHERE, 0x2A3E_89C0, 0xDEAD_BEEF_DEAD_BEE0])
def test_an_argument_that_points_into_no_memory_is_dangling(pointer):
    dump = Dump.named("null")
    dump.set_argument(1, pointer)
    [(_, cause)] = kitlib.diagnose(kitlib.replay(kitlib.loads(bytes(dump)) + SOURCE)).iterrows()
    assert cause.rule == "dangling_argument"
    assert f"rows is {pointer:#x}" in cause.evidence


def test_a_dangling_argument_that_is_not_used_is_not_blamed():
    dump = Dump.named("gather")
    dump.set_argument(3, dump.argument(1) + FAR * 16 * 4 - 64)
    case = replayed(dump)
    assert index(errors(case).iloc[0], "thread") == (13, 0, 0)
    assert "dangling_argument" not in kitlib.diagnose(case)["rule"].tolist()


def test_memory_that_the_driver_leaves_out_is_not_dangling():
    on_the_faulting_line = Dump.named("null")
    on_the_faulting_line.set_argument(1, Dump.named("pool").argument(0))
    got_past = Dump.named("gather")
    got_past.set_argument(0, NOWHERE)
    for case in map(replayed, [Dump.named("pool"), on_the_faulting_line, got_past]):
        assert kitlib.status(case) == "not checked"
        assert "The dump lacks the memory that param_" in messages(case)


@pytest.mark.parametrize("name", ["mapped", "mapped_both", "mapped_pitch"])
def test_nor_is_mapped_memory_that_lies_among_the_rest(name):
    case = kitlib.replay(path_of(name))
    assert kitlib.status(case) == "not checked"
    assert "The dump lacks the memory that param_" in messages(case)


@pytest.mark.parametrize("name", ["freed", "freed_far"])
def test_freed_memory_at_such_an_address_is_dangling(name):
    assert kitlib.diagnose(kitlib.replay(path_of(name)))["rule"].tolist() == ["dangling_argument"]


def test_the_shell_is_told_a_command_that_works_and_takes_the_source_too(capsys):
    files = [str(path_of("gather")), str(SOURCE)]
    cli.main(["show", *files])
    assert f"Next: kitlib replay {' '.join(files)}\n" in capsys.readouterr().out
    assert cli.main(["replay", *files]) == 1
    assert f"ids[397] is {FAR}" in capsys.readouterr().out


def test_nor_is_such_memory_behind_a_loaded_pointer_a_fault():
    dump = Dump.named("variables")
    table = next(each for each in Cubin(dump.of_kind(Kind.CUBIN)[0].data).variables if each.name == "table")
    dump.store(table.address, "<Q", Dump.named("pool").argument(0))
    case = replayed(dump)
    assert kitlib.status(case) == "not checked"
    assert "lacks the memory that a loaded pointer points to" in messages(case)


def test_a_replay_that_does_not_fault_is_not_checked():
    case = kitlib.replay(path_of("consumed"))
    assert kitlib.status(case) == "not checked"
    assert "crashes.cu:60, in block (0,0,0), but the replay does not fault" in messages(case)
    assert "reads and writes param_0" in messages(case)


@pytest.mark.parametrize(("argument", "says"), [(None, "only in another warp"), (2, "faults at crashes.cu:67")])
def test_a_fault_that_the_dump_does_not_show_is_no_finding(argument, says):
    dump = Dump.named("gather")
    dump.store(dump.argument(0) + 8 * 397, "<q", 0)
    if argument:
        dump.set_argument(argument, 0)
    else:
        dump.store(dump.argument(0) + 8 * 500, "<q", FAR)
    case = replayed(dump)
    assert kitlib.status(case) == "not checked"
    assert says in messages(case)


def test_a_block_is_replayed_with_its_whole_cluster():
    dump = Dump.named("gather")
    dump.of_kind(Kind.GRIDS)[0].put(104, "<3I", 2, 1, 1)
    case = replayed(dump)
    assert index(errors(case).iloc[0], "block") == (3, 0, 0)
    assert set(case.accesses["block_x"]) == {2, 3}


def test_the_block_of_a_warp_that_left_is_searched_for():
    dump = Dump.named("gather")
    for section in dump.of_kind(Kind.BLOCKS):
        section.data = b""
    [(_, fault)] = errors(replayed(dump)).iterrows()
    assert (index(fault, "block"), index(fault, "thread")) == ((3, 0, 0), (13, 0, 0))


@pytest.mark.parametrize(("row", "status"), [("id", "findings"), ("min(id, 49l)", "not checked")])
def test_a_fixed_kernel_is_never_clean(row, status):
    fixed = kitlib.Kernel.from_cuda(
        f"""__global__ void gather(const long* ids, const float* rows, float* out, const float* unused) {{
            long id = ids[blockIdx.x * blockDim.x + threadIdx.x];
            out[threadIdx.x] = rows[{row} * 16];
        }}"""
    )
    assert kitlib.status(kitlib.replay(path_of("gather"), fixed)) == status


def with_a_large_table(hole):
    """Block 3 reads 127 rows of a table of random bytes, far apart."""
    dump = Dump.named("gather")
    table = random.Random(0).randbytes(16 << 20)
    dump.add_memory(NOWHERE, table, hole)
    dump.set_argument(1, NOWHERE)
    for thread in set(range(128)) - {13}:
        dump.store(dump.argument(0) + 8 * (384 + thread), "<q", thread * 2000)
    dump.store(dump.argument(0) + 8 * 384, "<q", hole // 128)  # and one of its zeros, far on
    return dump, table


def test_saving_keeps_only_the_pages_that_the_faulting_block_reads(tmp_path, capsys):
    dump, table = with_a_large_table(hole=40 * 10**9)
    core = dump.write(tmp_path / "core")
    with pytest.warns(kitlib.KitlibWarning, match="holds code and data from the core dump"):
        saved = kitlib.save(core, tmp_path / "crash.kitcase")
    core.unlink()
    assert saved.stat().st_size < 128 * 4096 + 200_000
    case = kitlib.load(saved)
    kept = zlib.decompress(case.recordings[0])
    assert all(table[thread * 128_000 :][:64] in kept for thread in (1, 2, 127))
    assert table[64_000:][:64] not in kept
    assert "kitlib.replay" in commands(case)
    assert cli.main(["replay", str(saved)]) == 1
    shown = capsys.readouterr().out
    assert "thread (13,0,0) of block (3,0,0)" in shown
    assert "bad_index_in_data" in shown


def test_with_no_engine_saving_keeps_what_the_arguments_lead_to(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "kitlib.running.replay.dumps.survey", None)
        saved = kitlib.save(path_of("variables"), tmp_path / "crash.kitcase")
    assert index(errors(kitlib.replay(saved)).iloc[0], "thread") == (37, 0, 0)


@pytest.mark.filterwarnings("ignore:Redaction removed no name")
def test_redaction_drops_the_data(tmp_path):
    with pytest.warns(kitlib.KitlibWarning, match="dropped the recorded code and data"):
        case = kitlib.load(kitlib.save(path_of("gather"), tmp_path / "crash.kitcase", redact=True))
    assert not case.recordings
    assert errors(case)["line"].tolist() == [66]
    assert "kitlib.replay" not in commands(case)


def test_a_dump_that_changed_after_loading_is_not_read_as_the_old_one(tmp_path):
    case = kitlib.load(Dump.named("gather").write(tmp_path / "core"))
    Dump.named("null").write(tmp_path / "core")
    with pytest.raises(kitlib.ReadError, match="changed since it was loaded"):
        kitlib.replay(case)
    with pytest.warns(kitlib.KitlibWarning, match="saved without it"):
        assert len(kitlib.load(kitlib.save(case, tmp_path / "crash.kitcase")).warps)


@pytest.mark.filterwarnings("ignore::kitlib.KitlibWarning")
@pytest.mark.parametrize("count", [8, pytest.param(50, marks=pytest.mark.slow)])
def test_the_replay_of_a_damaged_dump_is_refused_or_never_clean(count):
    statuses = set()
    for data in damaged_copies("variables", count):
        try:
            statuses.add(kitlib.status(kitlib.replay(kitlib.loads(data), max_steps=10**6)))
        except kitlib.KitlibError:
            statuses.add("refused")
    assert "findings" in statuses
    assert "clean" not in statuses


@pytest.mark.parametrize(
    ("name", "thread", "load"),
    [
        ("gather", 13, ["ids", 397, FAR]),
        ("dynamic", 200, ["slots", 200, 5000]),
        ("variables", 37, ["starts", 37, FAR]),
        ("overwritten", 40, ["links", 40, FAR]),
    ],
)
def test_the_debugger_leads_to_the_bad_value(name, thread, load):
    loaded = kitlib.load(path_of(name), SOURCE)
    again = kitlib.replay(loaded)
    assert kitlib.diagnose(again)["rule"].tolist() == ["bad_index_in_data"]
    for trace in map(kitlib.trace, [loaded, again]):
        assert trace.thread == (thread, 0, 0)
        assert load in trace.why()[["name", "element", "value"]].dropna().values.tolist()


def test_a_replay_that_agrees_reproduces_the_dumps_problem():
    case = kitlib.load(path_of("gather"))
    assert kitlib.compare(case, kitlib.replay(case))["outcome"].tolist() == ["remaining"]
