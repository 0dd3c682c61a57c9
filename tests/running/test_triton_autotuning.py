"""Any configuration may win on a GPU."""

import pytest

import kitlib

torch = pytest.importorskip("torch", reason="needs PyTorch: install kitlib[triton]")
triton = pytest.importorskip("triton", reason="needs Triton: install kitlib[triton]")
tl = triton.language


def causes(run):
    return kitlib.diagnose(run)["rule"].tolist()


def ones(size):
    return torch.ones(size, device="cuda")


def tuned(kernel, blocks=(128, 64), key=(), **options):
    return triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], list(key), **options)(kernel)


def covering(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


@triton.jit
def double(source, target, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, tl.load(source + i) * 2, mask=i < n)


@pytest.mark.parametrize("blocks", [(128, 64), (64, 128)])
@pytest.mark.parametrize(("make", "left"), [(torch.empty, "unwritten"), (torch.zeros, "0")])
def test_a_fixed_grid_makes_configurations_disagree(blocks, make, left):
    with kitlib.sanitize() as run:
        tuned(double, blocks)[(2,)](ones(256), make(256, device="cuda"), 256)
    (cause,) = kitlib.diagnose(run).itertuples()
    assert cause.rule == "configurations_disagree"
    assert all(words in cause.evidence for words in ("target[128] is", f"{left} with BLOCK=64", "128 elements"))


def test_what_a_losing_configuration_wrote_is_still_unwritten():
    with kitlib.sanitize() as run:
        out = torch.empty(256, device="cuda")
        tuned(double, (64, 128))[(2,)](ones(256), out, 256)
        assert out.sum().item() == 256
    assert "uninitialized_read" in set(run.case.findings["kind"])


def test_a_new_shape_under_an_old_key_tries_every_configuration_once():
    kernel = tuned(double, (64, 128))
    with kitlib.sanitize() as run:
        for _ in range(2):
            kernel[covering(256)](ones(256), ones(256), 256)
        assert (kitlib.status(run), len(run.case.launches)) == ("clean", 4)
        kernel[covering(192)](ones(192), ones(192), 192)
    assert causes(run) == ["missing_bounds_guard"]


@triton.jit
def total(values, out, BLOCK: tl.constexpr):
    tl.atomic_add(out, tl.sum(tl.load(values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


@pytest.mark.parametrize("option", [None, "reset_to_zero", "restore_value", "pre_hook"])
def test_a_kernel_that_adds_needs_its_output_reset(option):
    value = (lambda named, reset_only=False: named["out"].zero_()) if option == "pre_hook" else ["out"]
    with kitlib.sanitize() as run:
        out = torch.zeros(1, device="cuda")
        tuned(total, **{option: value} if option else {})[covering(256)](ones(256), out)
    assert out.item() == 256
    assert causes(run) == ([] if option else ["tuning_accumulates"])
    assert option or 'reset_to_zero=["out"]' in kitlib.diagnose(run)["advice"][0]


def test_under_an_old_key_nothing_is_reset():
    kernel = tuned(total, reset_to_zero=["out"])
    with kitlib.sanitize() as run:
        out = ones(1)
        for n in (128, 256):
            kernel[covering(n)](ones(n), out)
    assert (out.item(), kitlib.status(run)) == (384, "clean")


@pytest.mark.parametrize(("value", "expected"), [(0.0, []), (1.0, ["tuning_accumulates"])])
def test_an_update_in_place_counts_if_to_repeat_it_changes_the_result(value, expected):
    with kitlib.sanitize() as run:
        values = ones(256) * value
        tuned(double)[covering(256)](values, values, 256)
    assert (values == 2 * value).all()
    assert causes(run) == expected


@triton.jit
def sums(values, out, step, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(values + tl.program_id(0) * step + tl.arange(0, BLOCK))))


@triton.jit
def partial_sums(values, out, IS_RIGHT: tl.constexpr, BLOCK: tl.constexpr):
    sums(values, out, BLOCK if IS_RIGHT else 64, BLOCK)


@pytest.mark.parametrize(("is_right", "expected"), [(True, []), (False, ["configurations_disagree"])])
def test_partial_sums_may_differ_if_their_totals_agree(is_right, expected):
    with kitlib.sanitize() as run:
        values = torch.arange(256.0, device="cuda")
        tuned(partial_sums)[covering(256)](values, torch.zeros(4, device="cuda"), is_right)
    assert causes(run) == expected


@triton.jit
def partials(values, out, n, REDUCE: tl.constexpr, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * (64 if FAULT == "step" else BLOCK) + tl.arange(0, BLOCK)
    part = tl.load(values + i, mask=i < n, other=0 if FAULT == "padding" else -1000)
    if REDUCE == "max":
        result = tl.max(part)
    elif REDUCE == "argmax":
        result = tl.program_id(0) * BLOCK + tl.argmax(part, 0)
    else:
        result = tl.log(tl.sum(tl.exp(part)))
    tl.store(out + tl.program_id(0), result)


@pytest.mark.parametrize(
    ("reduction", "fault"),
    [("max", None), ("argmax", None), ("logsumexp", None), ("max", "step"), ("logsumexp", "step"), ("max", "padding")],
)
def test_each_program_may_have_a_result_of_its_own_if_together_they_read_the_same(reduction, fault):
    with kitlib.sanitize() as run:
        for values in (-1 - torch.rand(448, device="cuda"), -ones(448)):
            tuned(partials)[covering(448)](values, torch.empty(7, device="cuda"), 448, reduction, fault)
    assert set(causes(run)) == ({"configurations_disagree"} if fault else set())


@triton.jit
def strided_norms(values, out, n, step, BLOCK: tl.constexpr):
    parts = tl.zeros([BLOCK], tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * (step + BLOCK * (step == 0))):
        part = tl.load(values + start + tl.arange(0, BLOCK))
        parts += part * part
    tl.store(out + tl.program_id(0), tl.sqrt(tl.sum(parts)))


@pytest.mark.parametrize(("step", "expected"), [(0, []), (128, ["configurations_disagree"])])
def test_a_fixed_number_of_programs_may_share_the_input_out_otherwise(step, expected):
    with kitlib.sanitize() as run:
        tuned(strided_norms)[(2,)](torch.arange(512.0, device="cuda"), ones(2), 512, step)
    assert causes(run) == expected


@triton.jit
def row_maxima(values, out, SKIPS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * (BLOCK // 32) + tl.arange(0, BLOCK // 32)
    tile = tl.load(values + rows[:, None] * 256 + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :])
    if SKIPS:
        tl.store(
            out + rows[:, None] * 256 + tl.program_id(1) * BLOCK + tl.arange(0, 64)[None, :], tl.sum(tile) * 0 + 99
        )
    else:
        tl.store(out + rows * tl.num_programs(1) + tl.program_id(1), tl.max(tile * tile, 1))


@pytest.mark.parametrize(("skips", "expected"), [(False, []), (True, ["configurations_disagree"])])
def test_a_result_for_each_row_of_a_tile_is_told_from_stores_that_are_left_out(skips, expected):
    with kitlib.sanitize() as run:
        values = torch.arange(1024.0, device="cuda").flip(0)
        tuned(row_maxima)[lambda meta: (128 // meta["BLOCK"], 256 // meta["BLOCK"])](values, ones(1024) * 0, skips)
    assert causes(run) == expected


@triton.jit
def split_product(a, b, parts, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    side = tl.arange(0, 16)
    total = tl.zeros((16, 16), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, 256, 128 if FAULT == "overlap" and BLOCK == 64 else 256):
        k = start + tl.arange(0, BLOCK)
        total += tl.dot(tl.load(a + side[:, None] * 256 + k[None, :]), tl.load(b + k[:, None] * 16 + side[None, :]))
    if FAULT == "scale":
        tl.atomic_add(parts + tl.program_id(0) % 2, tl.sum(total) / BLOCK)
    else:
        tl.store(parts + tl.program_id(0) * 256 + side[:, None] * 16 + side[None, :], total)


@pytest.mark.parametrize("fault", [None, "overlap", "scale"])
def test_the_parts_of_a_split_product_must_add_up_to_the_same(fault):
    with kitlib.sanitize() as run:
        a, b = torch.rand(2, 4096, device="cuda").half()
        tuned(split_product, reset_to_zero=["parts"])[covering(256)](a, b, ones(1024), fault)
    assert causes(run) == (["configurations_disagree"] if fault else [])


@triton.jit
def local_scan(values, out, totals, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    part = tl.load(values + tl.program_id(0) * BLOCK + lane)
    result = tl.cumsum(part) if not FAULT else tl.where(lane == BLOCK - 1, 0, part) if FAULT == "edge" else part * BLOCK
    tl.store(out + tl.program_id(0) * BLOCK + lane, result)
    tl.store(totals + tl.program_id(0), tl.sum(part))


@pytest.mark.parametrize("fault", [None, "edge", "scale"])
def test_beside_its_total_a_program_may_store_a_scan_but_no_other_difference(fault):
    with kitlib.sanitize() as run:
        tuned(local_scan)[covering(256)](ones(256), ones(256), ones(4), fault)
    assert causes(run) == (["configurations_disagree"] if fault else [])


@triton.jit
def spread_maximum(values, out, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    tl.store(out + start + tl.arange(0, 64), tl.max(tl.load(values + start + tl.arange(0, BLOCK))))


def test_a_store_of_a_fixed_width_is_no_partial_result():
    with kitlib.sanitize() as run:
        tuned(spread_maximum)[covering(256)](ones(256), torch.empty(256, device="cuda"))
    assert causes(run) == ["configurations_disagree"]


@triton.jit
def quantise(out, low, high, BLOCK: tl.constexpr):
    tl.store(out, (high if BLOCK == 64 else low).to(out.dtype.element_ty))


@pytest.mark.parametrize(
    ("dtype", "low", "high", "agrees"),
    [
        *[(torch.int8, 20.0, high, high == 21) for high in (21.0, 22.0)],
        (torch.uint8, 0.0, 1.0, False),
        *[(torch.float8_e5m2, 8.0, high, high == 10) for high in (10.0, 12.0)],
    ],
)
def test_numbers_of_8_bits_may_be_one_step_apart_but_flags_may_not(dtype, low, high, agrees):
    with kitlib.sanitize() as run:
        tuned(quantise)[(1,)](torch.empty(1, dtype=dtype, device="cuda"), low, high)
    assert causes(run) == ([] if agrees else ["configurations_disagree"])


@triton.jit
def looped_sum(values, out, n, BLOCK: tl.constexpr):
    parts = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        parts += tl.load(values + start + tl.arange(0, BLOCK))
    tl.store(out, tl.sum(parts))


@pytest.mark.parametrize(("n", "expected"), [(1024, []), (960, ["configurations_disagree"])])
def test_rounding_is_no_disagreement_even_where_all_cancels(n, expected):
    values = torch.randn(1024, generator=torch.Generator().manual_seed(0))
    with kitlib.sanitize() as run:
        tuned(looped_sum)[(1,)]((values - values.mean()).cuda(), ones(1), n)
    assert causes(run) == expected


@triton.jit
def compact(cursor, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.atomic_add(cursor + i * 0, 1), i * 64 // BLOCK)


@pytest.mark.parametrize(("reset", "expected"), [(["cursor"], []), ([], ["tuning_accumulates"])])
def test_places_that_atomics_give_out_may_differ_but_their_counter_needs_a_reset(reset, expected):
    with kitlib.sanitize() as run:
        cursor = torch.zeros(1, dtype=torch.int32, device="cuda")
        tuned(compact, reset_to_zero=reset)[covering(256)](cursor, ones(512))
    assert causes(run) == expected


def test_a_configuration_that_cannot_launch_is_passed_over():
    kernel = triton.autotune([triton.Config({"BLOCK": 128}, num_warps=warps) for warps in (64, 4)], [])(double)
    with kitlib.sanitize() as run:
        for n in (128, 256):
            kernel[covering(n)](ones(n), ones(n), n)
    assert (kitlib.status(run), kernel.best_config.num_warps) == ("clean", 4)


@pytest.mark.slow
def test_pytest_can_check_only_the_first_configuration(pytester):
    pytester.makepyfile(f"""
        import runpy

        def test_fixed_grid():
            names = runpy.run_path({__file__!r})
            names["tuned"](names["double"])[(2,)](names["ones"](256), names["ones"](256), 256)
    """)
    result = pytester.runpytest_subprocess("--kitlib", "--kitlib-autotune", "first")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["Checked 1 launch of 1 kernel:", "Autotuning: only the first*"])
