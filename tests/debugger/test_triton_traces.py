"""Traces of Triton programs, whose variables are tiles."""

import numpy as np
import pandas as pd
import pytest
from tracing import assigned, elements, line_of, loads, stop

import kitlib
from kitlib.running.debugger import comparison
from kitlib.running.debugger.values import as_text
from kitlib.widgets.debugging.labels import value_text

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language


@triton.jit
def double(source, target, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    values = tl.load(source + offsets, mask=mask, other=-1)
    tl.store(target + offsets, 2 * values, mask=mask)


def test_the_tiles_of_a_program():
    with kitlib.sanitize() as run:
        source = torch.arange(20.0, device="cuda")
        double[(2,)](source, torch.empty_like(source), 20, BLOCK=16)
    trace = kitlib.trace(run.case, block=1)
    tiles = trace.variables()
    assert tiles["offsets"].tolist() == list(range(16, 32)) and (tiles["n"], tiles["BLOCK"]) == (20, 16)
    assert tiles["mask"].tolist() == [True] * 4 + [False] * 12
    assert tiles["values"].tolist() == [16, 17, 18, 19] + [-1] * 12
    assert trace.steps.query("event == 'store'")["value"].tolist() == [32, 34, 36, 38] and not trace.notes
    why = kitlib.trace(run.case, element=("target", 17)).why()
    assert loads(why) == {("source", 17, 17)} and {"offsets", "values"} <= set(why["name"])


def test_names_need_no_file_of_the_environment_that_filled_tritons_cache():
    with kitlib.sanitize():
        source = torch.arange(20.0, device="cuda")
        compiled = double[(2,)](source, torch.empty_like(source), 20, BLOCK=16)
    from kitlib.running.frontends.triton.named_build import named_ptx

    metadata = compiled.metadata._replace(extern_libs=[["libdevice", "/gone/libdevice.10.bc"]])
    assert "note _" in named_ptx(compiled.src, metadata)[0]


@triton.jit
def product(a, b, c, K: tl.constexpr):
    rows = tl.arange(0, 32)
    inner = tl.arange(0, 16)
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 16):
        left = tl.load(a + rows[:, None] * K + k + inner[None, :])
        right = tl.load(b + (k + inner[:, None]) * 32 + rows[None, :])
        total += tl.dot(left, right)
    tl.store(c + rows[:, None] * 32 + rows[None, :], total.to(tl.float16))


def test_through_a_product_to_one_row_and_one_column():
    with kitlib.sanitize() as run:
        a, b = (torch.randint(-3, 4, shape).half().cuda() for shape in ((32, 48), (48, 32)))
        product[(1,)](a, b, torch.empty(32, 32, dtype=torch.float16, device="cuda"), 48)
        a, b = a.float().cpu().numpy(), b.float().cpu().numpy()
    trace = kitlib.trace(run.case, element=("c", (21, 6)))
    assert assigned(trace, "k") == [0, 16, 32] and stop(trace).value == a[21] @ b[:, 6]
    np.testing.assert_array_equal(assigned(trace, "total")[2], a[:, :32] @ b[:32])
    why = trace.why()
    assert elements(why, "a") == set(range(21 * 48, 22 * 48)) and elements(why, "b") == set(range(6, 48 * 32, 32))


@triton.jit
def exponentials(x):
    e = tl.exp(x)
    return e  # noqa: RET504


@triton.jit
def softmax(source, target, WIDTH: tl.constexpr):
    columns = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(source + columns).to(tl.float32)
    top = exponentials(x)
    bottom = tl.sum(top, 0)
    tl.store(target + columns, top / bottom)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_overflow_behind_a_nan(dtype):
    with kitlib.sanitize() as run:
        source = torch.ones(3, 256, dtype=getattr(torch, dtype), device="cuda")
        source[2, 77] = 100
        softmax[(3,)](source, torch.empty_like(source), 256)
    note = run.case.findings.query("reason == 'made_nan'").iloc[0]
    assert (note.block_x, note.line) == (2, line_of(softmax, "top / bottom"))
    trace = kitlib.first_nan(run.case)
    assert trace.block == (2, 0, 0) and stop(trace).line == line_of(exponentials, "tl.exp")
    assert np.isinf(trace.variables()["e"]).nonzero()[0].tolist() == [77]
    assert loads(trace.why()) == {("source", 2 * 256 + 77, 100)}


@triton.jit
def normalise(data, n, BLOCK: tl.constexpr):
    first = tl.load(data + tl.arange(0, BLOCK))
    spread = tl.sum(first * first) / n
    scale = 1 / tl.sqrt(spread)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        tl.store(data + columns, tl.load(data + columns) * scale)


def test_a_nans_note_names_a_line_that_the_optimiser_has_moved_into_a_loop():
    with kitlib.sanitize() as run:
        compiled = normalise[(1,)](torch.zeros(512, device="cuda"), 512, 128)
    assert ".loc\t1 0 " in compiled.asm["ptx"]
    note = run.case.findings.query("reason == 'made_nan'").iloc[0]
    assert note.line == line_of(normalise, "* scale")
    assert f"an infinity that line {line_of(normalise, 'tl.sqrt')} made" in note.message


@triton.jit
def embed(table, ids, out, WIDTH: tl.constexpr):
    token = tl.load(ids + tl.program_id(0))
    columns = tl.arange(0, WIDTH)
    row = tl.load(table + token * WIDTH + columns)
    tl.store(out + tl.program_id(0) * WIDTH + columns, row)


def test_a_bad_id_is_blamed_and_survives_a_case_file(tmp_path):
    with kitlib.sanitize(record=True) as run:
        ids = torch.tensor([9, 9, 1, -1, 2], device="cuda")[1:]
        embed[(4,)](torch.ones(10, 64, device="cuda"), ids, torch.empty(4, 64, device="cuda"), 64)
    case = kitlib.load(kitlib.save(run.case, tmp_path / "a.kitcase"))
    (cause,) = kitlib.diagnose(case).itertuples()
    assert cause.rule == "bad_index_in_data" and "ids[2] is -1" in cause.evidence
    trace = kitlib.trace(case)
    assert trace.variables()["token"] == -1 and loads(trace.why()) == {("ids", 2, -1)}
    assert trace.variables(-1)["row"].mask.all()


@triton.jit
def scaled_total(source, out, stride, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    row = tl.load(source + tl.program_id(0) * stride + columns, mask=columns < n, other=0.0).to(tl.float32)
    total = tl.sum(row)
    tl.store(out + columns, row * total)


def test_what_a_faulting_load_gave_is_unknown_in_every_lane_and_is_no_cause_of_its_address():
    with kitlib.sanitize() as run:
        scaled_total[(1,)](torch.ones(150, device="cuda"), torch.empty(256, device="cuda"), 200, 200, BLOCK=256)
    trace = kitlib.trace(run.case)
    assert "columns" in set(trace.why()["name"]) and "row" not in {*trace.why()["name"], *run.case.chains["name"]}
    tiles = trace.variables(-1)
    assert tiles["row"].tolist() == [1] * 150 + [None] * 50 + [0] * 56 and tiles["total"] is None


@pytest.mark.parametrize(("dtype", "one"), [("float32", "1.0"), ("float16", "1.0"), ("int32", "1"), ("bool", "True")])
def test_an_unknown_element_of_a_tile_prints_as_unknown(dtype, one):
    tile = np.ma.masked_array(np.ones(64, dtype), np.arange(64) > 0)
    assert as_text(tile) == f"[{one}, unknown, ..., unknown, unknown]"
    assert value_text(tile) == "[64 values: 1, 63 unknown]"


@triton.jit
def tally(ids, counts, scale, BLOCK: tl.constexpr):
    chosen = tl.load(ids + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(counts + chosen, tl.load(scale) * 3 + 1)


@triton.jit
def idle(unused, n):
    twice = 2 * n  # noqa: F841


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda")


LAUNCHES = {
    "masked": lambda: double[(2,)](ones(20), ones(20), 20, BLOCK=16),
    "product": lambda: product[(1,)](*(ones(32, 48, dtype=torch.float16) for _ in range(3)), 48),
    "faulting": lambda: scaled_total[(1,)](ones(150), ones(256), 200, 200, BLOCK=256),
    "atomic": lambda: tally[(3,)](torch.arange(96, device="cuda") % 5, ones(5), ones(1), 32),
}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_builds_are_merged_in_columns_as_they_would_be_one_by_one(launch, monkeypatch):
    def trace():
        with kitlib.sanitize() as run:
            LAUNCHES[launch]()
        return kitlib.trace(run.case, block=0)

    with monkeypatch.context() as patch:
        patch.delattr(comparison, "_merge_one_by_one")
        in_columns = trace()
    monkeypatch.setattr(comparison, "_merge_if_alike", lambda *_: None)
    one_by_one = trace()
    pd.testing.assert_frame_equal(*(each.steps.astype({"value": str}) for each in (in_columns, one_by_one)))
    pd.testing.assert_frame_equal(*(each.why().astype({"value": str}) for each in (in_columns, one_by_one)))
    assert in_columns.notes == one_by_one.notes


def test_a_program_that_accesses_nothing():
    with kitlib.sanitize() as run:
        idle[(1,)](ones(4), 21)
    trace = kitlib.trace(run.case)
    assert trace.variables()["twice"] == 42 and set(trace.steps["event"]) == {"argument", "assign"}


def test_a_long_program_is_cut_short_with_its_variables():
    with kitlib.sanitize() as run:
        a, b = (ones(32, 2048, dtype=torch.float16) for _ in range(2))
        product[(1,)](a, b, ones(32, 32, dtype=torch.float16), 2048)
    with pytest.warns(kitlib.KitlibWarning, match="cut short after 100,000 steps"):
        trace = kitlib.trace(run.case)
    tiles = trace.variables()
    assert len(trace.steps) == 100_000 and tiles["k"] > 1000 and np.isin(tiles["total"] - tiles["k"], (0, 16)).all()
