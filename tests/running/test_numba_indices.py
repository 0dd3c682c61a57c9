"""Numba's subscripts, held against their array's axes."""

import importlib
import sys
from unittest import mock

import numpy as np
import pytest
from numba import cuda, float32, int32, uint8, uint32, uint64
from numba.cuda import cgutils, lowering
from numba.cuda.extending import register_jitable
from numba.cuda.np import arrayobj

import kitlib
from kitlib.running.frontends.numba import launches

LAST = -1
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)
POINT = np.dtype([("x", "f4"), ("y", "f4"), ("near", "f4", (2,))], align=True)


def causes(case):
    return kitlib.diagnose(case)["rule"].tolist()


def subscripts_told(case):
    return [message.rpartition(": ")[2] for message in case.findings.query("kind == 'invalid_access'")["message"]]


@cuda.jit
def rows(out):
    i, j = cuda.grid(2)
    out[i, j] = i + 1


def test_a_missing_guard_on_one_axis_is_skipped_counted_and_not_blamed_on_atomics():
    out = np.zeros((4, 4))
    case = kitlib.run(rows, 1, (3, 8), out)
    assert causes(case) == ["index_past_axis"]
    assert "(4, 4)" in str(case)
    assert out.tolist() == [[1] * 4, [2] * 4, [3] * 4, [0] * 4]
    fault = case.findings.iloc[0]
    assert fault["message"].endswith("out[0, 4] against shape (4, 4)")
    assert fault[["subject", "indices", "shape", "axis"]].tolist() == ["out", "[0, 4]", "(4, 4)", 1]
    assert fault[["access", "bytes", "offset", "thread_x", "thread_y"]].tolist() == ["write", 8, 32, 0, 4]
    assert case.findings["occurrences"].sum() == 12
    assert case.accesses[["occurrences", "faults"]].sum().tolist() == [24, 12]


def test_counts_stay_exact_when_findings_are_folded():
    case = kitlib.run(rows, (4, 8), (16, 16), np.zeros((64, 4)))
    assert len(case.findings) < 64 * 124 == case.findings["occurrences"].sum() == case.accesses["faults"].sum()
    assert causes(case) == ["index_past_axis"]


def test_the_last_row_of_an_image_is_told_by_its_axis_too():
    assert causes(kitlib.run(rows, 1, (5, 4), np.zeros((4, 4)))) == ["index_past_axis"]


@cuda.jit
def fetch(table, row, column):
    return table[row, column]


@register_jitable
def fetch_jitable(table, column):
    return table[0, column]


@cuda.jit
def every_way(way, k, a, out):
    """With `k` = 2 all are in range, and with 3 none is."""
    tile = cuda.shared.array((2, 3), float32)
    own = cuda.local.array((2, 3), float32)
    weights = cuda.const.array_like(WEIGHTS)
    for i in range(6):
        tile[i // 3, i % 3] = own[i // 3, i % 3] = 1
    pair = (0, k)
    value = 1.0
    if way == 0:
        value = tile[0, k]
    elif way == 1:
        value = own[0, k]
    elif way == 2:
        value = weights[0, k]
    elif way == 3:
        value = fetch(a, 0, k)
    elif way == 4:
        value = cuda.atomic.add(a, (0, k), 1)
    elif way == 5:
        value = a[pair]
    elif way == 6:
        value = a[uint8(0), uint32(k)]
    elif way == 7:
        value = a[0][int32(k)]
    elif way == 8:
        value = a.T[k][0]
    elif way == 9:
        value = a[:, 1:][0, k - 1]
    elif way == 10:
        value = a[..., k].sum()
    elif way == 11:
        value = fetch_jitable(a, k)
    elif way == 12:
        value = cuda.atomic.max(tile, (0, k), 1)
    elif way == 13:
        value = a[0, -k - 1]
    elif way == 14:
        value = a[0, uint64(2 - k)]
    elif way == 15:
        for row in a[:1]:
            value = row[k]
    out[0] = value


WAYS = [
    "tile[0, 3] against shape (2, 3)",
    "own[0, 3] against shape (2, 3)",
    "weights[0, 3] against shape (2, 3)",
    "table[0, 3] against shape (2, 3)",
    "a[0, 3] against shape (2, 3)",
    "a[0, 3] against shape (2, 3)",
    "a[0, 3] against shape (2, 3)",
    "a[0][3] against shape (3,)",
    "a.T[3] against shape (3, 2)",
    "a[…][0, 2] against shape (2, 2)",
    "a[:, 3] against shape (2, 3)",
    "table[0, 3] against shape (2, 3)",
    "tile[0, 3] against shape (2, 3)",
    "a[0, -4] against shape (2, 3)",
    f"a[0, {2**64 - 1}] against shape (2, 3)",
    "row[3] against shape (3,)",
]


@pytest.mark.parametrize(("way", "told"), list(enumerate(WAYS)))
def test_every_way_to_index_is_checked_and_reads_zero(way, told):
    out = np.zeros(1)
    assert kitlib.status(kitlib.run(every_way, 1, 1, way, 2, np.ones((2, 3), np.float32), out)) == "clean"
    assert out[0] > 0
    case = kitlib.run(every_way, 1, 1, way, 3, np.ones((2, 3), np.float32), out)
    assert set(subscripts_told(case)) == {told}
    assert causes(case) == ["index_past_axis"]
    assert case.accesses["faults"].sum() == case.findings["occurrences"].sum()
    assert out[0] == 0


def test_a_slice_is_not_overrun_into_its_parent():
    @cuda.jit
    def mark(region):
        region[cuda.grid(1)] = 1

    with kitlib.sanitize() as run:
        pool = cuda.to_device(np.zeros(12))
        mark[1, 16](pool[4:8])
    assert pool.copy_to_host().tolist() == [0] * 4 + [1] * 4 + [0] * 4
    assert causes(run.case) == ["index_past_axis"]
    assert causes(kitlib.run(mark, 1, 16, np.zeros(12))) == ["missing_bounds_guard"]


def test_records_and_rows_fault_where_they_are_accessed():
    @cuda.jit
    def move(points, table, limit):
        i = cuda.grid(1)
        point = points[0, i]
        row = table[i]
        if i < limit:
            point.y = row[1]
            table[i, :] = 0
            point.near[i] = 1

    def run(limit):
        return kitlib.run(move, 1, 3, np.zeros((2, 2), POINT), np.zeros((2, 2)), limit)

    assert run(2).findings.empty
    case = run(3)
    assert set(subscripts_told(case)) == {"points[0, 2] against shape (2, 2)", "table[2] against shape (2, 2)"}
    assert 2 * POINT.itemsize + 4 in case.findings.query("subject == 'points'")["offset"].tolist()
    assert causes(case) == ["index_past_axis"]


@cuda.jit
def paint(img):
    x, y = cuda.grid(2)
    if x < img.shape[1] and y < img.shape[0]:
        img[x, y] = 1


@pytest.mark.parametrize(("shape", "grid"), [((20, 28), (2, 2)), ((200, 640), (40, 13))])
def test_x_and_y_look_swapped(shape, grid):
    (summary,) = kitlib.diagnose(kitlib.run(paint, grid, (16, 16), np.zeros(shape)))["summary"]
    assert "axis 0" in summary
    assert "swapped" in summary


@pytest.mark.parametrize(("shape", "grid"), [((20, 32), (2, 2)), ((20, 112), (7, 7)), ((15, 16), (1, 1))])
def test_a_missing_guard_does_not_look_swapped(shape, grid):
    (summary,) = kitlib.diagnose(kitlib.run(rows, grid, (16, 16), np.zeros(shape)))["summary"]
    assert "swapped" not in summary


def test_a_race_is_explained_only_if_it_follows_from_the_index():
    @cuda.jit
    def scatter(where, out, total):
        i = cuda.grid(1)
        out[where[0, i]] = i
        if total.size:
            total[0] = i

    def run(totals):
        return kitlib.run(scatter, 1, 8, np.arange(8).reshape(2, 4), np.zeros(8), np.zeros(totals))

    assert "race" in run(0).findings["kind"].tolist()
    assert causes(run(0)) == ["index_past_axis"]
    assert len(causes(run(1))) == 2


def test_a_computed_negative_index_is_a_note_and_a_constant_one_is_nothing():
    @cuda.jit
    def shift(a, out):
        i = cuda.grid(1)
        out[i] = a[i - 1]

    @cuda.jit
    def ends(a, out):
        i = cuda.grid(1)
        out[i, -1] = a[-1] + a[LAST] + a[LAST - 1] + a[-3:][-1]
        cuda.atomic.add(out, (i, -2), 1)

    out = np.zeros(32)
    case = kitlib.run(shift, 1, 32, np.arange(32.0), out)
    assert out[0] == 31
    assert kitlib.status(case) == "clean"
    assert case.findings[["severity", "reason", "thread_x"]].to_numpy().tolist() == [["info", "negative_index", 0]]
    assert "a[-1]" in str(case)
    assert kitlib.run(ends, 1, 4, np.ones(4), np.zeros((4, 2))).findings.empty


def test_an_index_that_wrapped_at_32_bits():
    @cuda.jit
    def stride(a, width):
        a[int32(cuda.grid(1) * width)] = 1

    with kitlib.sanitize() as run:
        stride[3, 1024](cuda.device_array(3072 * 2**20, np.uint8), 2**20)
    assert causes(run.case) == ["index_overflow_32bit"]
    assert run.case.findings["occurrences"].sum() == 1024


def test_a_two_axis_kernel_under_a_one_axis_launch_is_a_note():
    @cuda.jit
    def fill(out):
        i, j = cuda.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = 1

    case = kitlib.run(fill, 4, 32, np.zeros((20, 20)))
    assert case.findings[["severity", "reason"]].to_numpy().tolist() == [["info", "unused_grid_axis"]]
    assert kitlib.run(fill, (2, 2), (16, 16), np.zeros((20, 20))).findings.empty
    assert kitlib.run(fill, 4, 32, np.zeros((20, 1))).findings.empty


def test_kernels_that_suit_any_launch_draw_no_note():
    @cuda.jit
    def any_launch(out, numbers):
        i, j = cuda.grid(2)
        for column in range(j, out.shape[1], cuda.gridsize(2)[1]):
            out[i, column] = 1
        numbers[cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x] = 1

    assert kitlib.run(any_launch, 1, 8, np.zeros((8, 8)), np.zeros(1024)).findings.empty


@pytest.mark.parametrize("kind", [float32, uint8])
def test_numbas_zeros_do_not_count_as_writing_a_local_array(kind):
    @cuda.jit
    def count(cleared, out):
        bins = cuda.local.array(8, kind)
        for k in range(cleared):
            bins[k] = 0
        for k in range(out.size):
            bins[k] += 1
        out[cuda.grid(1)] = bins[cuda.grid(1)]

    assert kitlib.run(count, 8, 1, 8, np.zeros(8)).findings.empty
    out = np.zeros(8)
    assert causes(kitlib.run(count, 8, 1, 7, out)) == ["read_before_write"]
    assert out.tolist() == [1] * 8


def test_a_debug_build_is_checked():
    @cuda.jit(debug=True, opt=False)
    def last_columns(a):
        a[0, -1] = a[0, a.shape[1]]

    case = kitlib.run(last_columns, 1, 1, np.ones((2, 2)))
    assert case.findings["indices"].tolist() == ["[0, 2]"]


def test_numbas_own_build_has_no_trace_of_the_checks():
    owners = cgutils, arrayobj, lowering.CUDALower
    before = [dict(vars(owner)) for owner in owners]
    kitlib.run(rows, 1, 1, np.zeros((1, 1)))
    assert [dict(vars(owner)) for owner in owners] == before
    for overload in rows.overloads.values():
        assert " asm " not in overload.inspect_llvm()
        assert "inline asm" not in overload.inspect_asm((8, 0))


ELSEWHERE = """
from numba import cuda

STEP = 1

@cuda.jit("float64(float64[:, :], int64)", device=True)
def right_of(img, column):
    return img[0, column + STEP]

@cuda.jit("void(float64[:, ::1], float64[::1])", cache=True)
def slide(img, out):
    out[0] = right_of(img, img.shape[1] - 1)
"""


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A module that was compiled as on a GPU, with no subscript noted, and that filled Numba's cache."""
    (tmp_path / "elsewhere.py").write_text(ELSEWHERE)
    monkeypatch.syspath_prepend(tmp_path)
    with kitlib.sanitize(), mock.patch.object(lowering.CUDALower, "lower_inst", lowering.Lower.lower_inst):
        module = importlib.import_module("elsewhere")
    yield module
    del sys.modules["elsewhere"]


def test_code_from_before_the_block_or_from_the_cache_is_checked(elsewhere):
    overloads = dict(elsewhere.right_of.overloads)
    with kitlib.sanitize():
        from_cache = cuda.jit("void(float64[:, ::1], float64[::1])", cache=True)(elsewhere.slide.py_func)
    new_caller = cuda.jit(elsewhere.slide.py_func)
    for kernel in (elsewhere.slide, from_cache, new_caller):
        case = kitlib.run(kernel, 1, 1, np.ones((2, 2)), np.ones(1))
        assert subscripts_told(case) == ["img[0, 2] against shape (2, 2)"]
    assert from_cache.stats.cache_hits
    assert elsewhere.right_of.overloads == overloads


def test_code_whose_globals_have_changed_runs_as_it_was_compiled(elsewhere):
    elsewhere.STEP = -1
    out = np.zeros(1)
    case = kitlib.run(elsewhere.slide, 1, 1, np.arange(4.0).reshape(2, 2), out)
    assert out[0] == 2
    assert case.findings["reason"].tolist() == ["indices_unchecked"]


@pytest.mark.parametrize("operands", ["%a, 1, %a, %a, {1}, {2}, {9}, {97}", "%a, 1, %a, %a, {1}, {2}, {1}, 7", "%a"])
def test_a_damaged_check_is_refused(operands):
    text = f".version 8.0 .target sm_80 .visible .entry k() {{ .reg .b64 %a; index {operands}; ret; }}"
    with pytest.raises(kitlib.CompileError, match="wrong operands"):
        kitlib.run(kitlib.Kernel.from_ptx(text), 1, 1)


def test_the_ptx_alone_gives_the_same_findings():
    case = kitlib.run(rows, 1, (3, 8), np.zeros((4, 4)))
    (overload,) = rows.overloads.values()
    (kernel,) = launches._kernels[overload].values()
    ptx = kernel.ptx
    again = kitlib.run(kitlib.Kernel.from_ptx(ptx), 1, (3, 8), 0, 0, 16, 8, np.zeros((4, 4)), 4, 4, 32, 8)
    columns = ["subject", "indices", "shape", "axis", "offset", "line"]
    assert again.findings[columns].equals(case.findings[columns])


def test_faults_that_are_folded_keep_their_axes():
    @cuda.jit
    def unguarded(image):
        x, y = cuda.grid(2)
        image[y, x] = 1

    findings = kitlib.run(unguarded, (32, 32), (16, 16), np.zeros((500, 500))).findings
    assert findings.groupby("axis")["occurrences"].sum().to_dict() == {0: 12 * 512, 1: 12 * 500}
