"""What becomes of an unwritten value, or an absent lane's, decides its verdict. The verdicts are model-labelled."""

import numpy as np
import pytest
from cuda_source import run
from numba import cuda

import kitlib

# Of 64 threads, the last 14 leave their cell of the tile unwritten. `n` is 50, which the compiler does not know.
TILE = """int n = 50 + out[999]; __shared__ __align__(16) int s[64], r[64]; if (t < n) s[t] = t; __syncthreads();
{}"""
ABOVE = """__noinline__ __device__ int either(int a, int b, bool first) { return first ? a : b; }
struct Two { int a, b; };
__noinline__ __device__ Two swapped(Two two) { return {two.b, two.a}; }"""
SUM = """for (int k = 16; k; k >>= 1) {{ int o = __shfl_down_sync(~0u, v, k); v += {}; }}
if (t % 32 == 0) atomicAdd(out, v);"""
VOLATILE = "int v = *(volatile int*)(s + t);"

FATES = {
    "stored": ("reaches_memory", "out[t] = 2 * s[t];"),
    "chosen against": ("never_used", VOLATILE + "out[t] = t < n ? v : 7;"),
    "chosen for": ("reaches_memory", VOLATILE + "out[t] = t <= n ? v : 7;"),
    "through shared memory and dropped": (
        "never_used", "r[63 - t] = s[t] + 1; __syncthreads(); if (t < n) out[t] = r[63 - t];"),
    "through shared memory and stored": (
        "reaches_memory", "r[63 - t] = s[t] + 1; __syncthreads(); if (t < n) out[t] = r[t];"),
    "overwritten in shared memory": (
        "never_used", "r[t] = s[t]; __syncthreads(); if (t >= n) r[t] = 0; __syncthreads(); out[t] = r[63 - t];"),
    "the rest of a vector": (
        "never_used", "if (t < 13) { int4 v = ((int4*)s)[t]; out[t] = v.x + v.y + (t < n / 4 ? v.z + v.w : 0); }"),
    "the whole of a vector": ("reaches_memory", "if (t < 13) { int4 v = ((int4*)s)[t]; out[t] = v.x + v.y + v.w; }"),
    "masked to zero": ("never_used", VOLATILE + "out[t] = v & (t - n) >> 31;"),
    "an integer times zero": ("never_used", VOLATILE + "out[t] = v * max(n - t, 0);"),
    "a float times zero": ("reaches_memory", VOLATILE + "out[t] = __int_as_float(v) * max(n - t, 0);"),
    "a test that the guard overrules": ("never_used", VOLATILE + "if (t < n & v > 3) out[t] = 1;"),
    "a test": ("reaches_branch", "if (s[t] > 3) out[t] = 1;"),
    "an index": ("reaches_address", "out[t] = out[512 + s[t]];"),
    "printed": ("reaches_call", 'if (t == 60) printf("%d", s[t]);'),
    "an argument that is dropped": ("never_used", "out[t] = either(s[t], 0, t < n);"),
    "an argument that is returned": ("reaches_memory", "out[t] = either(s[t], 0, t >= n);"),
    "the other field of a struct": ("never_used", "out[t] = swapped({s[t], t}).a;"),
    "its own field of a struct": ("reaches_memory", "out[t] = swapped({s[t], t}).b;"),
    "through a local array and dropped": (
        "never_used", "int a[4] = {1, 2, 3, 4}; a[n & 3] = s[t]; out[t] = a[out[998] & 3];"),
    "through a local array and stored": (
        "reaches_memory", "int a[4] = {1, 2, 3, 4}; a[n & 3] = s[t]; out[t] = a[out[998] + 2 & 3];"),
    "a scan whose last lanes are dropped": ("never_used", "int v = s[t]; for (int k = 1; k < 32; k *= 2) {"
        "int o = __shfl_up_sync(~0u, v, k); v += t % 32 >= k ? o : 0; } if (t < n) out[t] = v;"),
    "a sum that takes them in": ("reaches_memory", "int v = s[t];" + SUM.format("o")),
    "a shared counter": ("reaches_memory", "atomicAdd(s + 63, 1); __syncthreads(); if (t == 0) atomicAdd(out, s[63]);"),
}  # fmt: skip


def fates(case):
    undefined = case.findings[case.findings["reason"].ne("left_before_barrier").fillna(True)]
    assert (undefined["severity"] == "info").tolist() == (undefined["reason"] == "never_used").tolist()
    return set(undefined["reason"])


@pytest.mark.parametrize("name", FATES)
def test_an_unwritten_value_is_judged_by_its_fate(name):
    fate, body = FATES[name]
    assert fates(run(TILE.format(body), above=ABOVE)[0]) == {fate}


@pytest.mark.parametrize("name", ["through shared memory and dropped", "an argument that is returned", "printed"])
def test_a_debug_build_has_the_same_fate(name):
    fate, body = FATES[name]
    assert fates(run(TILE.format(body), above=ABOVE, options=["-G"])[0]) == {fate}


def test_each_line_has_its_own_fate_and_names_where_it_matters():
    reads = "v += *(volatile int*)(s + t) & (t - n) >> 31;\n" * 9
    case, _ = run(TILE.format(f"int v = 0; {reads} int w = s[63 - t];\nout[t] = v + w;"))
    (error,) = kitlib.problems(case).query("severity == 'error'").itertuples()
    assert (error.line, case.findings.set_index("finding_id")["related_line"][error.finding_id]) == (12, 13)
    assert "It reaches global memory on line 13" in error.message
    assert (kitlib.problems(case)["severity"] == "info").sum() == 9


def test_the_first_runs_results_stand_and_nothing_is_printed_twice(capsys):
    case, out = run(TILE.format(VOLATILE + 'atomicAdd(out, t < n ? v : 0); if (t == 0) printf("once");'))
    assert (kitlib.status(case), out[0], capsys.readouterr().out) == ("clean", sum(range(50)), "once")


@pytest.mark.parametrize(
    ("block", "start", "addend", "causes"),
    [
        (64, "if (t >= 50) return; int v = t;", "o", ["early_return"]),
        (48, "int v = t;", "o", ["absent_lane"]),
        (48, "int v = t;", "t + k < 48 ? o : 0", []),
        (64, "int v = t < 50 ? t : 0;", "o", []),
    ],
)
def test_a_warps_sum_may_not_take_in_absent_lanes(block, start, addend, causes):
    case, _ = run(start + SUM.format(addend), block=block)
    assert kitlib.diagnose(case)["rule"].tolist() == causes
    assert (kitlib.status(case) == "clean") == (not causes)


def test_threads_that_return_before_they_fill_a_tile_are_one_cause():
    body = """__shared__ int s[64]; if (t >= 50) return; s[t] = t; __syncthreads();
    int v = s[t + 1];
    out[t] = v + s[t + 2];"""
    assert kitlib.diagnose(run(body)[0])["rule"].tolist() == ["early_return"]


@pytest.mark.parametrize(("kept", "status"), [(20, "clean"), (21, "findings")])
def test_a_numba_halo_is_followed_also_in_a_replay(kept, status):
    @cuda.jit
    def shift(out, kept):
        tile, twice = cuda.shared.array(32, np.float32), cuda.shared.array(32, np.float32)
        t = cuda.threadIdx.x
        if t < 20:
            tile[t] = t
        cuda.syncthreads()
        twice[t] = 2 * tile[31 - t]
        cuda.syncthreads()
        if t < kept:
            out[t] = twice[31 - t]

    case = kitlib.run(shift, 1, 32, np.zeros(32, np.float32), kept, record=True)
    assert kitlib.status(case) == status
    assert not case.recordings or fates(kitlib.replay(case)) == {"reaches_memory"}


TWO_ROLES = """if (t % 32 == 0) {{ while (atomicCAS(out, 0, 1)) {{}}
if (b + t != {}) __threadfence();
out[1] = 2 * out[1] + b + t; __threadfence(); atomicExch(out, 0); }}"""


@pytest.mark.parametrize(("grid", "block"), [(3, 1), (1, 70)], ids=["blocks", "warps"])
def test_a_locks_first_holder_needs_its_acquire_too(grid, block):
    faulty, out = run(TWO_ROLES.format(0), grid, block)
    correct, wanted = run(TWO_ROLES.format(-1), grid, block)
    assert kitlib.diagnose(faulty)["rule"].tolist() == ["missing_fence"]
    assert kitlib.status(correct) == "clean"
    assert out[1] == wanted[1] == (4 if grid > 1 else 128)
    assert len(faulty.allocations) == 1


def test_blocks_that_wait_for_those_before_them_may_draw_tickets():
    body = "while (atomicAdd(out, 0) != b) {} __threadfence(); out[1] += b; __threadfence(); atomicAdd(out, 1);"
    assert kitlib.status(run(body, 20, 1)[0]) == "clean"


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("assert(t != 19); int v = t;" + SUM.format("o"), {"device_assert"}),
        ("assert(t != 19); s[t] = t; __syncthreads(); out[t] = s[63 - t];", {"device_assert"}),
        ("if (t) s[t] = t; __syncthreads(); assert(s[t] == 5);", {"device_assert", "uninitialized_read"}),
        ("if (blockIdx.x == 0) assert(t != 19); else out[t] = s[t];", {"device_assert", "uninitialized_read"}),
    ],
)
def test_what_a_failed_assertion_leaves_undone_is_no_second_bug(body, kinds):
    case, _ = run("__shared__ volatile int s[64];" + body, 2 if "blockIdx" in body else 1, 64)
    assert set(case.findings["kind"]) == kinds
