"""`sample=N`: a few blocks of each large launch."""

import numpy as np
import pytest
from numba import cuda

import kitlib
from kitlib.cli import main

SOURCE = """
__global__ void copy(int* out, const int* in, int n) { if (blockIdx.x <= n) out[blockIdx.x] = in[blockIdx.x] + 1; }
__global__ void chain(volatile int* done) {
    if (blockIdx.x) while (!done[blockIdx.x - 1]);
    done[blockIdx.x] = 1;
}"""


@pytest.fixture(scope="module")
def kernels():
    return kitlib.Module.from_cuda(SOURCE)


@pytest.mark.parametrize(
    ("sample", "blocks", "status"),
    [(1, [0, 9], "not checked"), (4, [0, 3, 6, 9], "not checked"), (10, list(range(10)), "clean")],
)
def test_a_sample_has_both_ends_and_is_clean_only_if_it_is_the_whole(kernels, sample, blocks, status):
    out = np.zeros(10, np.int32)
    case = kitlib.run(kernels["copy"], 10, 1, out, np.zeros(10, np.int32), 9, sample=sample)
    assert np.flatnonzero(out).tolist() == blocks
    assert kitlib.status(case) == status


def test_the_other_blocks_outputs_count_as_written_but_their_inputs_do_not(kernels):
    first, second, never_written = (kitlib.empty(100, np.int32) for _ in range(3))
    with kitlib.sanitize(sample=4) as run:
        kernels["copy"][100, 1](first, np.zeros(100, np.int32), 99)
        kernels["copy"][3, 1](second, first, 99)
        for _ in range(2):
            kernels["copy"][100, 1](second, never_written, 99)
    assert set(run.case.findings.query("kind == 'uninitialized_read'")["launch_id"]) == {2, 3}
    assert "later findings" in " ".join(repr(run).split())


def test_blocks_that_wait_for_each_other_all_run(kernels):
    done = np.zeros(20, np.int32)
    assert kitlib.status(kitlib.run(kernels["chain"], 20, 1, done, sample=4)) == "clean"
    assert done.all()


def test_numba_is_sampled_too():
    @cuda.jit
    def fill(out):
        out[cuda.grid(1)] = 1

    with kitlib.sanitize(sample=8) as run:
        fill[2**20, 256](cuda.device_array(2**28 - 1, np.int8))
    assert run.case.findings["block_x"].dropna().tolist() == [2**20 - 1]


@pytest.mark.slow
def test_the_last_blocks_of_a_huge_program_are_reached(tmp_path, capsys):
    (tmp_path / "a.cu").write_text("""
    __global__ void fill(char* a) { int i = blockIdx.x * 1024 + threadIdx.x; a[i] = 1; }
    int main() { char* a; cudaMalloc(&a, 3ull << 30); fill<<<3 << 20, 1024>>>(a); cudaFree(a); }""")
    assert main(["run", "--sample", "16", str(tmp_path / "a.cu")]) == 1
    assert "index_overflow_32bit" in capsys.readouterr().out


@pytest.mark.slow
def test_under_pytest_a_sampled_test_never_passes_and_fails_on_a_finding(pytester):
    pytester.makepyfile(f"""
        import kitlib, numpy as np, pytest

        @pytest.mark.parametrize(("blocks", "size"), [(2, 2), (50, 50), (50, 49)])
        def test_copy(blocks, size):
            out = np.zeros(size, np.int32)
            kitlib.Module.from_cuda({SOURCE!r})["copy"][blocks, 1](out, out.copy(), size)
            assert out.all()
    """)
    pytester.runpytest_subprocess("--kitlib", "--kitlib-sample", "4").assert_outcomes(passed=1, skipped=1, failed=1)


@pytest.mark.parametrize("options", [{"sample": 0}, {"sample": "64"}, {"sample": 8, "backend": "gpu"}])
def test_a_sample_that_makes_no_sense_is_refused(options):
    with pytest.raises(kitlib.KitlibError, match="sample is"):
        kitlib.sanitize(**options)


@pytest.mark.parametrize(
    ("options", "ran"), [({"sample": 2}, 8), ({"blocks": [5]}, 4), ({"sample": 3}, 12), ({"blocks": [0, 4, 11]}, 12)]
)
def test_a_block_brings_its_cluster_and_the_count_says_so(options, ran):
    source = "__global__ void __cluster_dims__(4, 1, 1) mark(int* out) { out[blockIdx.x] = 1; }"
    out = np.zeros(12, np.int32)
    case = kitlib.run(kitlib.Kernel.from_cuda(source), 12, 1, out, **options)
    assert out.sum() == ran
    assert case.findings["message"].tolist() == [f"Only {ran} of the launch's 12 blocks ran"] * (ran < 12)
