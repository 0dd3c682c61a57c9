"""Views, columns and counts of elements; the lanes of a warp; and what a GPU lets a Triton launch do."""

import pytest

import kitlib

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language


def faults(run):
    return run.case.findings.query("severity != 'info'")


def causes(run):
    return kitlib.diagnose(run)["rule"].tolist()


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype=dtype, device="cuda")


@triton.jit(do_not_specialize=["n", "stride"])
def copy_rows(source, target, n, stride):
    i = tl.arange(0, 64)
    values = tl.load(source + i, mask=i < n)
    tl.store(target + tl.program_id(0) * stride + i, values, mask=i < n)


# Views


def test_a_store_that_leaves_its_view_is_a_warning(tmp_path):
    with kitlib.sanitize(record=True) as run:
        copy_rows[(1,)](zeros(64), zeros(3, 50)[1], 64, 0)
    (fault,) = faults(run).itertuples()
    assert (fault.severity, fault.reason, fault.indices, fault.occurrences) == ("warning", "outside_view", "[50]", 14)
    assert fault.message.startswith("Program 0 stores to target[50], which is in its storage but outside its shape")
    assert causes(run) == ["store_outside_view"]
    assert causes(kitlib.replay(kitlib.load(kitlib.save(run, tmp_path / "a.kitcase")))) == ["store_outside_view"]


@pytest.mark.parametrize(("n", "indices"), [(50, []), (64, ["[0, 50]"])])
def test_a_store_between_the_rows_of_a_slice_is_named_by_its_column(n, indices):
    with kitlib.sanitize() as run:
        copy_rows[(4,)](zeros(64), zeros(4, 80)[:, :50], n, 80)
    assert faults(run)["indices"].tolist() == indices
    assert faults(run)["occurrences"].sum() == 4 * (n - 50)


@triton.jit
def fill_past(first, second):
    tl.store(first + tl.arange(0, 64), 1.0)


@pytest.mark.parametrize(("row", "expected"), [(1, []), (2, ["store_outside_view"])])
def test_another_arguments_view_may_hold_the_store(row, expected):
    with kitlib.sanitize() as run:
        rows = zeros(3, 32)
        fill_past[(1,)](rows[0], rows[row])
    assert causes(run) == expected


def test_a_load_may_leave_its_view_and_a_store_that_leaves_the_storage_too_is_one_fault():
    with kitlib.sanitize() as run:
        copy_rows[(1,)](zeros(3, 50)[0], zeros(64), 64, 0)
        assert kitlib.status(run) == "clean"
        copy_rows[(1,)](zeros(64), zeros(60)[:50], 64, 0)
    assert causes(run) == ["missing_bounds_guard"]


# Columns and counts


@triton.jit
def sum_rows(x, out, columns):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * columns + tl.arange(0, 64))))


def test_a_missing_column_mask_is_named_as_that():
    with kitlib.sanitize() as run:
        sum_rows[(7,)](zeros(7, 50), zeros(7), 50)
    assert faults(run)["message"].iloc[0] == "Program 6 loads x[6, 50], past the last column of its shape (7, 50)"
    assert faults(run)["indices"].iloc[0] == "[6, 50]"
    (cause,) = kitlib.diagnose(run).itertuples()
    assert cause.rule == "missing_bounds_guard"
    assert "lacks a column mask on x" in cause.summary
    assert "14 elements past the end of each row" in cause.evidence
    assert faults(run)["occurrences"].sum() == 14


@pytest.mark.parametrize(("shape", "programs", "elements"), [((6, 64), 7, 64), ((7, 50), 6, 34)])
def test_a_row_too_many_and_a_flat_overrun_are_no_fault_of_the_columns(shape, programs, elements):
    with kitlib.sanitize() as run:
        sum_rows[(programs,)](zeros(shape), zeros(programs), 64)
    assert faults(run)["indices"].iloc[0] == f"[{shape[0]}, 0]"
    assert "column mask" not in kitlib.diagnose(run)["summary"][0]
    assert faults(run)["occurrences"].sum() == elements


@triton.jit
def mask_rows_only(out, rows, columns):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
    j = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + i * columns + j, (i + j).to(tl.float32), mask=i < rows)


def test_tiles_with_no_column_mask_have_one_cause():
    with kitlib.sanitize() as run:
        mask_rows_only[(2, 3)](zeros(20, 41), 20, 41)
    (cause,) = kitlib.diagnose(run).itertuples()
    assert "lacks a column mask on out" in cause.summary


@triton.jit
def copy(source, target, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i))


def test_counts_are_of_elements_though_one_instruction_loads_several():
    with kitlib.sanitize() as run:
        copy[(1,)](zeros(1001, dtype=torch.half), zeros(1024, dtype=torch.half), 1024)
    assert faults(run)["bytes"].max() == 16
    assert kitlib.problems(run)["occurrences"][0] == 23


# Lanes


@triton.jit
def shift(source, target, ROW: tl.constexpr):
    i = tl.arange(0, 128)
    tl.store(target + i, tl.load(source + i // ROW * ROW + (i + 1) % ROW))


@triton.jit
def shift_in_place(p, ROW: tl.constexpr):
    shift(p, p, ROW)


@pytest.mark.parametrize("launch", [lambda p, row: shift[(1,)](p, p, row), lambda p, row: shift_in_place[(1,)](p, row)])
@pytest.mark.parametrize(("row", "expected"), [(32, []), (64, ["global_race"])])
def test_the_lanes_of_a_warp_are_in_step_but_warps_are_not(launch, row, expected):
    with kitlib.sanitize() as run:
        values = torch.arange(128.0, device="cuda")
        launch(values, row)
    assert causes(run) == expected
    assert expected or values.equal(torch.arange(128.0).view(-1, row).roll(-1, 1).flatten())


@triton.jit
def collide(p):
    i = tl.arange(0, 32)
    tl.store(p + i // 2, i)


def test_lanes_that_store_to_one_element_in_one_statement_race():
    with kitlib.sanitize() as run:
        collide[(1,)](zeros(16), num_warps=1)
    assert causes(run) == ["global_race"]


@triton.jit
def add_halves(p):
    i = tl.arange(0, 64)
    tl.atomic_add(p + i % 8, tl.sin(tl.load(p + 8 + i).to(tl.float32)).to(tl.bfloat16), mask=i % 3 == 0)


def test_lanes_that_branch_in_library_code_do_not_wait_for_each_other():
    with kitlib.sanitize(device="A100") as run:
        add_halves[(2,)](torch.full((72,), 1e6, dtype=torch.bfloat16, device="cuda"))
    assert kitlib.status(run) == "clean"


# Launches


@pytest.mark.parametrize(("programs", "is_cooperative", "fails"), [(4224, True, 0), (4225, True, 1), (4225, False, 0)])
def test_a_cooperative_launch_must_fit_the_gpu(programs, is_cooperative, fails):
    with kitlib.sanitize() as run:
        copy_rows[(programs,)](zeros(1), zeros(programs), 1, 1, num_warps=1, launch_cooperative_grid=is_cooperative)
        assert not fails, "the error ends the block"
    assert faults(run)["error_name"].tolist() == ["cudaErrorCooperativeLaunchTooLarge"] * fails


def test_a_block_lets_other_errors_through_after_one_that_was_caught():
    with pytest.raises(RuntimeError, match="mine"), kitlib.sanitize():
        with pytest.raises(RuntimeError, match="cooperative"):
            copy_rows[(4225,)](zeros(1), zeros(4225), 1, 1, num_warps=1, launch_cooperative_grid=True)
        raise RuntimeError("mine")


def test_too_many_threads_are_a_finding_and_tritons_own_error():
    with kitlib.sanitize() as run, pytest.raises(triton.OutOfResources, match="threads"):
        copy[(1,)](zeros(128), zeros(128), 128, num_warps=64)
    assert causes(run) == ["launch_exceeds_limit"]


@pytest.mark.parametrize("device", ["L4", None])
def test_float8_widens_to_bfloat16(device):
    values = torch.linspace(-400, 400, 128).to(torch.float8_e4m3fn)
    with kitlib.sanitize(device=device) as run:
        out = zeros(128, dtype=torch.bfloat16)
        copy[(1,)](values.cuda(), out, 128)
    assert out.equal(values.bfloat16())
    assert kitlib.status(run) == "clean"
