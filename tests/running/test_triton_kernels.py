"""Triton's language and runtime on the engine."""

import inspect

import pytest

import kitlib
from kitlib.errors import KitlibError

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language


def problems(run):
    return kitlib.problems(run).query("severity != 'info'")


def causes(run):
    return kitlib.diagnose(run)["rule"].tolist()


def ones(*shape, dtype=torch.float32):
    return torch.ones(*shape, dtype=dtype, device="cuda")


@triton.jit
def double(source, target, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i) * 2, mask=i < n)


@triton.jit
def double_masked(source, target, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i, mask=i < n) * 2, mask=i < n)


# The copies of a small tensor


@triton.jit
def in_place(p, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    if HOW == "scan":
        tl.store(p + i, tl.cumsum(tl.load(p + i), 0))
    elif HOW == "scalar":
        if tl.program_id(0) == 0:
            tl.store(p, tl.load(p) + 1)
    elif HOW == "rows":
        tile = p + tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :]
        for _ in range(3):
            values = tl.load(tile)
            tl.store(tile, values / tl.sum(values, 1)[:, None])
    else:
        tl.store(p + i, tl.load(p + i, mask=i < 15) * 2, mask=i < 15)


@pytest.mark.parametrize(("how", "total"), [("scan", 136), ("scalar", 17), ("rows", 4), ("masked", 31)])
def test_the_copies_that_warps_load_and_drop_are_no_race(how, total):
    with kitlib.sanitize() as run:
        values = ones(16)
        in_place[(1,)](values, how)
        assert values.sum() == total
    assert run.case.hazards.empty
    assert kitlib.status(run) == "clean"


def test_a_small_tensor_still_races_between_programs():
    with kitlib.sanitize() as run:
        in_place[(2,)](ones(16), "masked")
    assert causes(run) == ["needs_atomic"]


@triton.jit
def append(cursor, out, WAITS: tl.constexpr):
    position = tl.load(cursor)
    tl.store(out + position * 128 + tl.arange(0, 128), 1.0)
    if WAITS:
        tl.debug_barrier()
    tl.store(cursor, position + 1)


@pytest.mark.parametrize(("waits", "warps", "expected"), [(False, 4, ["global_race"]), (True, 4, []), (False, 1, [])])
def test_a_copy_that_another_warp_uses_races(waits, warps, expected):
    with kitlib.sanitize() as run:
        append[(1,)](ones(1, dtype=torch.int32), ones(3, 128), waits, num_warps=warps)
    assert causes(run) == expected


@triton.jit
def rotate(p, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(p + i, tl.load(p + (i + 1) % BLOCK) + i)


@pytest.mark.parametrize("size", [64, 128])
def test_a_race_inside_one_program_asks_for_a_barrier(size):
    with kitlib.sanitize() as run:
        rotate[(1,)](ones(size), size)
    (cause,) = kitlib.diagnose(run).itertuples()
    assert "tl.debug_barrier()" in cause.advice
    assert "by different threads of program 0" in problems(run)["message"].iloc[0]


@triton.jit
def first_ten(source, target):
    i = tl.arange(0, 16)
    tl.store(target + i, tl.load(source + i), mask=i < 10)


@pytest.mark.parametrize(
    ("size", "kind", "severity"), [(10, "invalid_access", "error"), (16, "uninitialized_read", "info")]
)
def test_a_load_is_checked_though_its_value_is_never_stored(size, kind, severity):
    with kitlib.sanitize() as run:
        source = torch.empty(size, device="cuda")
        source[:10] = 1
        first_ten[(1,)](source, ones(16))
    faults = run.case.findings.query("kind != 'other'")
    assert set(zip(faults["kind"], faults["severity"], strict=True)) == {(kind, severity)}
    assert (faults["indices"].iloc[0], faults["occurrences"].sum()) == ("[10]", 6)


# Locks and overlapping stores


@triton.jit
def locked_add(lock, total, ORDER: tl.constexpr):
    i = tl.arange(0, 128)
    while tl.atomic_cas(lock, 0, 1, sem=ORDER) != 0:
        pass
    tl.store(total + i, tl.load(total + i) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=ORDER)


@pytest.mark.parametrize(("order", "expected"), [("acq_rel", []), ("relaxed", ["missing_fence"])])
def test_a_lock_orders_programs_only_if_its_atomics_do(order, expected):
    with kitlib.sanitize() as run:
        locked_add[(3,)](torch.zeros(1, dtype=torch.int32, device="cuda"), ones(128), order)
    assert causes(run) == expected


@triton.jit
def sum_by_the_last(parts, counter, out):
    tl.store(parts + tl.program_id(0) * 128 + tl.arange(0, 128), 1.0)
    tl.debug_barrier()
    if tl.atomic_add(counter, 1) == 3:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 512))))
        tl.store(counter, 0)


@triton.jit
def relay(values, flags):
    own = tl.program_id(0)
    total = 1.0
    if own < 3:
        while tl.atomic_add(flags + own + 1, 0) == 0:
            pass
        total += tl.load(values + own + 1)
    tl.store(values + own, total)
    tl.atomic_xchg(flags + own, 1)


def test_programs_may_hand_results_on_through_atomics():
    with kitlib.sanitize() as run:
        values = torch.empty(4, device="cuda")
        relay[(4,)](values, torch.zeros(4, dtype=torch.int32, device="cuda"))
        sum_by_the_last[(4,)](ones(512), torch.zeros(1, dtype=torch.int32, device="cuda"), values[3:])
    assert values.tolist() == [4, 3, 2, 512]
    assert problems(run).empty


@triton.jit
def fill_rows(out, columns):
    tl.store(out + tl.program_id(0) * columns + tl.arange(0, 128), tl.program_id(0))


@pytest.mark.parametrize(("rows", "expected"), [(3, ["missing_bounds_guard"]), (4, ["global_race"])])
def test_rows_that_overlap_have_one_cause(rows, expected):
    with kitlib.sanitize() as run:
        fill_rows[(3,)](ones(rows, 100), 100)
    assert causes(run) == expected


# Findings


def test_a_finding_has_the_tensors_shape_and_element():
    with kitlib.sanitize() as run:
        double[(2,)](ones(5, 40), ones(200), 200, 128)
    finding = run.case.findings.query("severity == 'error'").iloc[0]
    assert finding[["alloc_name", "block_x", "element_bytes"]].tolist() == ["source", 1, 4]
    assert finding[["shape", "indices"]].tolist() == ["(5, 40)", "[5, 0]"]
    assert run.case.launches["language"].tolist() == ["triton"]
    assert "reach 56 elements past the end, in 1 of 2 programs" in kitlib.diagnose(run)["evidence"][0]
    assert "program 1 reach" in kitlib.plot.accesses(run).title
    assert set(run.case.accesses["space"]) == {"global"}


def test_of_two_views_of_one_storage_the_nearer_is_named():
    with kitlib.sanitize() as run:
        target, source = ones(2, 100)
        double[(1,)](source, target, 100, 128)
    assert "loads source[100], outside the storage of 200 elements" in problems(run)["message"].iloc[0]


@triton.jit
def sum_each(addresses, out):
    values = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(values + tl.arange(0, 8))))


@pytest.mark.parametrize(("is_kept", "expected"), [(True, []), (False, ["use_after_free"])])
def test_a_table_of_pointers_works_while_its_tensors_live(is_kept, expected):
    with kitlib.sanitize() as run:
        tensors = [ones(8), ones(12)[4:] * 2]
        addresses = torch.tensor([tensor.data_ptr() for tensor in tensors], device="cuda")
        tensors = tensors if is_kept else None
        out = torch.empty(2, device="cuda")
        sum_each[(2,)](addresses, out)
        assert out.tolist() == ([8, 16] if is_kept else [0, 0])
    assert causes(run) == expected


def test_a_tensor_left_on_the_cpu_is_a_warning_but_one_from_outside_the_block_is_taken():
    outside = torch.ones(128)
    with kitlib.sanitize() as run:
        double[(1,)](outside, outside, 128, 128)
        assert kitlib.status(run) == "clean"
        double[(1,)](torch.ones(128), outside, 128, 128)
    assert problems(run)["message"].tolist() == ["source is a CPU tensor, which Triton refuses on a GPU"]
    assert causes(run) == ["wrong_side_pointer"]


@triton.jit(debug=True)
def far_row(out, stride):
    tl.store(out, (tl.program_id(0) + 2) * stride)


def test_tritons_own_overflow_check_gets_its_cause():
    with kitlib.sanitize() as run:
        far_row[(1,)](ones(1, dtype=torch.int32), 2**30)
    assert causes(run) == ["index_overflow_32bit"]


@pytest.mark.parametrize(("waits", "expected"), [(True, []), (False, ["stream_race"])])
def test_launches_on_two_streams_need_a_wait(waits, expected):
    with kitlib.sanitize() as run:
        values = ones(128)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            double[(1,)](values, values, 128, 128)
        if waits:
            torch.cuda.current_stream().wait_stream(side)
        double[(1,)](values, values, 128, 128)
    assert causes(run) == expected


# The runtime


def test_an_empty_grid_launches_nothing():
    with kitlib.sanitize() as run:
        double[(0,)](ones(0), ones(0), 0, 128)
    assert run.case.launches.empty
    assert problems(run).empty


def test_the_autotuner_checks_every_configuration_in_every_run_and_remembers_nothing():
    tuned = triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["n"])(double)
    for _ in range(2):
        with kitlib.sanitize() as run:
            tuned[(1,)](ones(128), ones(128), 128)
            assert tuned.best_config.kwargs == {"BLOCK": 128}
        assert set(run.case.findings.query("severity == 'error'")["launch_id"]) == {1}
    assert not tuned.cache
    assert not double.device_caches


@triton.jit
def square(p, SIDE: tl.constexpr):
    tile = p + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    values = tl.load(tile)
    tl.store(tile, tl.dot(values, values))


@pytest.mark.slow
def test_too_much_shared_memory_is_a_finding_and_tritons_own_error_but_the_autotuner_passes_over_it():
    sizes = [triton.Config({"SIDE": side}, num_warps=16) for side in (256, 16)]
    with kitlib.sanitize(device="L4") as run:
        triton.autotune(sizes, key=[], restore_value=["p"])(square)[(1,)](ones(256, 256, dtype=torch.half))
        assert kitlib.status(run) == "clean"
        with pytest.raises(triton.OutOfResources):
            square[(1,)](ones(256, 256, dtype=torch.half), 256, num_warps=16)
    (cause,) = kitlib.diagnose(run).itertuples()
    assert "num_stages" in cause.advice


def test_a_compiled_kernel_tells_its_registers_and_can_be_launched():
    with kitlib.sanitize() as run:
        values = ones(128)
        compiled = double.warmup(values, values, 128, 128, grid=(1,))
        compiled._init_handles()
        compiled[(1, 1, 1)](values, values, 128, 128)
        assert triton.testing.do_bench(lambda: double[(1,)](values, values, 128, 128)) > 0
    assert 4 < compiled.n_regs < 32
    assert values[0] == 4
    assert len(run.case.launches) == 2


@triton.jit
def gather(p, shift):
    i = tl.arange(0, 256)
    tl.store(p + i, tl.gather(tl.load(p + i), i + shift, 0))


def test_the_compilers_shared_memory_still_has_bounds():
    with kitlib.sanitize() as run:
        gather[(1,)](ones(256), 2)
    faults = run.case.findings.query("severity == 'error'")
    assert faults[["kind", "space"]].values.tolist() == [["invalid_access", "shared"]] * 2


@triton.jit
def scalars(pointers, pair, large, half: tl.float16, absent):
    if absent is None:
        tl.store(pointers[0], pair[0] + pair[1])
        tl.store(pointers[1], (large >> 33) + half)


def test_arguments_may_be_tuples_wide_narrow_or_none():
    with kitlib.sanitize():
        out = ones(2)
        scalars[(1,)]((out[:1], out[1:]), (1, -5), 2**35, 1.5, None)
    assert out.tolist() == [-4, 5.5]


@triton.jit
def through_descriptors(source, target, rows, columns):
    described = tl.make_tensor_descriptor(target, [rows, columns], [columns, 1], [16, 16])
    described.store([tl.program_id(0) * 16, 0], source.load([tl.program_id(0) * 16, 0]) + 1)


@pytest.mark.parametrize("device", ["A100 80GB", "H100"])
def test_tensor_descriptors_clip_at_the_edges(device):
    from triton.tools.tensor_descriptor import TensorDescriptor

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    with kitlib.sanitize(device=device) as run:
        out = torch.empty(20, 12, device="cuda")
        through_descriptors[(2,)](TensorDescriptor.from_tensor(ones(20, 12), [16, 16]), out, 20, 12)
        assert (out == 2).all()
    assert kitlib.status(run) == "clean"


@triton.jit
def sum_tiles(tile, columns, CHECKED: tl.constexpr):
    total = tl.zeros((4, 8), tl.float32)
    for _ in range(0, columns, 8):
        total += tl.load(tile, boundary_check=CHECKED, padding_option="zero")
        tile = tl.advance(tile, (0, 8))
    return tl.sum(total, 1)


@triton.jit
def row_sums(source, out, rows, columns, CHECKED: tl.constexpr):
    tile = tl.make_block_ptr(source, (rows, columns), (columns, 1), (0, 0), (4, 8), (1, 0))
    target = tl.make_block_ptr(out, (rows,), (1,), (0,), (4,), (0,))
    tl.store(target, sum_tiles(tile, columns, CHECKED).to(target.dtype.element_ty), boundary_check=(0,))


@pytest.mark.parametrize(("checked", "expected"), [((0, 1), []), ((1,), ["missing_bounds_guard"])])
def test_block_pointers_check_only_the_axes_that_are_named(checked, expected):
    with kitlib.sanitize() as run:
        out = ones(3)
        row_sums[(1,)](ones(3, 20), out, 3, 20, checked)
    assert out.tolist() == [20] * 3
    assert causes(run) == expected
    is_removed = "boundary_check" not in inspect.signature(tl.load).parameters
    assert ("removed_feature" in set(run.case.findings["reason"])) == is_removed


@triton.jit
def plain_store(out):
    tl.store(out, 1)  # in place of tl.make_block_ptr(out, …)


def test_a_comment_on_block_pointers_draws_no_note():
    with kitlib.sanitize() as run:
        plain_store[(1,)](ones(1))
    assert run.case.findings.empty


@triton.jit
def show_sine(p):
    tl.device_print("sine", tl.sin(tl.load(p)))


def test_a_kernel_may_use_local_memory_and_print(capsys):
    with kitlib.sanitize() as run:
        show_sine[(1,)](ones(1) * 1e6, num_warps=1)
    assert set(capsys.readouterr().out.splitlines()) == {"pid (0, 0, 0) idx () sine: -0.349994"}
    assert kitlib.status(run) == "clean"


def test_a_recorded_launch_is_replayed_alike_and_a_fixed_kernel_is_tried(tmp_path):
    with kitlib.sanitize(record=True) as run:
        double[(2,)](ones(5, 40), ones(200), 200, 128)
    kitlib.save(run.case, tmp_path / "a.kitcase")
    case = kitlib.load(tmp_path / "a.kitcase")
    again = kitlib.replay(case)
    columns = ["message", "line", "indices", "block_x"]
    assert (
        again.findings[columns].values.tolist() == case.findings.query("severity == 'error'")[columns].values.tolist()
    )
    assert causes(again) == ["missing_bounds_guard"]
    fixed = kitlib.replay(case, double_masked)
    assert kitlib.status(fixed) == "clean"
    assert kitlib.compare(case, fixed)["outcome"].tolist() == ["fixed"]
    with pytest.raises(KitlibError, match="has 4 arguments"):
        kitlib.replay(case, rotate)


def test_a_fixed_kernel_under_an_autotuner_replaces_the_one_of_its_name(monkeypatch):
    with kitlib.sanitize(record=True) as run:
        double[(2,)](ones(200), ones(200), 200, 128)
        first_ten[(1,)](ones(10), ones(16))
    fixed = triton.jit(double_masked.fn)
    monkeypatch.setattr(fixed.fn, "__name__", "double")
    again = kitlib.replay(run, triton.autotune([triton.Config({"BLOCK": 128})], key=[])(fixed))
    outcomes = kitlib.compare(run, again).set_index("kernel")["outcome"]
    assert outcomes.to_dict() == {"double": "fixed", "first_ten": "remaining"}


def test_the_gpu_backend_says_what_to_use():
    with kitlib.sanitize() as run:
        values = ones(128)
        run._context.log.origin = "gpu"
        with pytest.raises(kitlib.NotCheckedError, match="kitlib run --gpu"):
            double[(1,)](values, values, 128, 128)
    assert kitlib.status(run) == "not checked"


def test_an_interpreted_kernel_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with kitlib.sanitize() as run, pytest.raises(kitlib.NotCheckedError, match="TRITON_INTERPRET"):
        triton.jit(double.fn)[(1,)](ones(128), ones(128), 128, 128)
    assert kitlib.status(run) == "not checked"
