"""One bug in a kernel gets one cause, with figures that agree with the frames."""

import numpy as np
import pytest
from cuda_source import run

import kitlib

COPY = """__shared__ int s[64];
asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((int)__cvta_generic_to_shared(s + t)), "l"(out + t));
{} out[64 + t] = s[63 - t];"""
LOCK = "if (t == 0) {{ while (atomicCAS(out, 0, 1)) {{}} {} out[1] += 1; {} atomicExch(out, 0); }}"
ROUNDS = """__shared__ int s[192]; int v = 0;
for (int r = 0; r < 4 + out[999]; r++) {
    for (int c = 0; c < 3; c++) s[3 * t + c] = r + t + c;
    __syncthreads();
    for (int u = 0; u < 64 + out[999]; u++) {
        v += s[3 * u];
        v *= s[3 * u + 1];
        v -= s[3 * u + 2];
    }
}
out[t] = v;"""
TWO_ARRAYS = "__shared__ int p[64], q[64];\np[t] = t;\n{};\nint v = p[63 - t];\n{};\nout[t] = v + q[63 - t];"

CAUSES = [
    (["needs_atomic"], 1, "__shared__ int s; if (t == 0) s = 0; __syncthreads(); s += 1; __syncthreads(); out[t] = s;"),
    (["needs_atomic"], 2, "int old = out[t % 4];\nout[t % 4] = old + 1;"),
    (["needs_atomic"], 2, "atomicAdd_block(out, 1);"),
    (["global_race"], 1, "out[0] = t;"),
    (["missing_fence"], 4, LOCK.format("", "")),
    (["missing_fence"], 4, LOCK.format("", "__threadfence();")),
    (["missing_wait"], 1, COPY.format("__syncthreads();")),
    (["missing_barrier"], 1, COPY.format('asm volatile("cp.async.wait_all;" ::: "memory");')),
    (["missing_barrier"], 1, ROUNDS),
    (["missing_barrier"], 1, TWO_ARRAYS.format("q[t] = t", "")),
    (["missing_barrier", "missing_barrier"], 1, TWO_ARRAYS.format("", "__syncthreads(); q[t] = t")),
    (
        ["divergent_barrier"],
        1,
        "__shared__ int s[64]; s[t] = t; if (t < 32)\n__syncthreads();\nout[t] = s[63 - t];",
    ),
    ([], 1, "if (t >= 40) return;\n__syncthreads();\nout[t] = t;"),
    (["endless_loop"], 1, "while (!*(volatile int*)out) {}"),
    (["endless_loop"], 3, "while (atomicCAS(out, 0, 1)) {} out[1] = t;"),
    (["endless_loop"], 1, "if (t) while (!atomicAdd(out, 0)) {} __syncthreads(); if (!t) atomicExch(out, 1);"),
    (["endless_loop"], 100_000, "__shared__ volatile int go; if (!t) go = 0; __syncthreads(); while (!go) {}"),
]


@pytest.mark.parametrize(("rules", "grid", "body"), CAUSES)
def test_the_causes_of_a_kernel(rules, grid, body):
    assert kitlib.diagnose(run(body, grid)[0])["rule"].tolist() == rules


@pytest.mark.parametrize(
    "body",
    [
        "for (long long start = clock64(); clock64() - start < 2000000;) {}",
        "for (int tries = 0; tries < 20000 && !*(volatile int*)out; tries++) {}",
        "if (b == 5) atomicExch(out, 1); else while (!atomicAdd(out, 0)) {}",
    ],
)
def test_a_long_wait_that_ends_is_no_endless_loop(body):
    assert kitlib.status(run(body, 6, 1)[0]) == "clean"


def test_a_wait_for_a_block_that_is_not_run_is_not_checked():
    case, _ = run("if (b == 5) atomicExch(out, 1); else while (!atomicAdd(out, 0)) {}", 6, 1, blocks=[0])
    assert kitlib.status(case) == "not checked"
    assert "endless_loop" not in set(kitlib.diagnose(case)["rule"])


def test_the_conflicts_of_a_cause_are_those_of_its_problems():
    source = """__global__ void relax(float* a, int n) {
        int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y, i = y * n + x;
        if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
        float sum = a[i - 1] + a[i + 1];
        sum += a[i - n] + a[i + n];
        a[i] = sum / 4;
    }"""
    grid = np.random.default_rng(0).random(200 * 200, np.float32)
    case = kitlib.run(kitlib.Kernel.from_cuda(source), (13, 13), (16, 16), grid, 200)
    (evidence,) = kitlib.diagnose(case)["evidence"]
    total = kitlib.problems(case)["occurrences"].sum()
    assert total == case.hazards["occurrences"].sum() > len(case.hazards)
    assert f"{total:,} conflicts in all" in evidence


@pytest.mark.parametrize(
    "fences", [("__threadfence_block();", "__threadfence();"), ("__threadfence();", "__threadfence_block();")]
)
def test_a_fence_of_too_narrow_a_scope_is_named(fences):
    (cause,) = kitlib.diagnose(run(LOCK.format(*(f"\n{fence}\n" for fence in fences)), 4)[0]).itertuples()
    line = 3 + 2 * fences.index("__threadfence_block();")
    assert cause.rule == "missing_fence"
    assert f":{line}) that does not reach the other block" in cause.summary


def test_a_shared_array_that_the_optimiser_splits_keeps_its_name():
    case, _ = run("__shared__ int pair[2]; pair[0] = t; pair[1] = b; __syncthreads(); out[t] = pair[0] + pair[1];")
    assert set(case.findings["alloc_name"]) == {"pair"}
