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
