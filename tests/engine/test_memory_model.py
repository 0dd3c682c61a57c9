"""The rows of docs/reference/races.md, each with its faulty twin. The verdicts are model-labelled."""

import pytest
from cuda_source import run

# As cuda::atomic_ref compiles, without the seconds that its header takes.
ABOVE = r"""
#define STORE(how, p, v) asm volatile("st." how ".s32 [%0], %1;" :: "l"(p), "r"(v) : "memory")
#define LOAD(how, p) [](int* q) { int v; asm volatile("ld." how ".s32 %0, [%1];" : "=r"(v) : "l"(q) : "memory"); \
    return v; }(p)
#define PTX(text) asm volatile(text ::: "memory")
__device__ inline void await(int* flag, int value) { while (atomicAdd(flag, 0) != value) {} }
__device__ inline void copy(int* to, int* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((int)__cvta_generic_to_shared(to)), "l"(from)); }
"""
HAND_OVER = "if (t == 0 && b == 1) {{ out[8] = 5; {} }} if (t == 0 && b == 0) {{ {} out[9] = out[8]; }}"
RELEASE = 'STORE("release.gpu", out, 1);'
ACQUIRE = 'while (!LOAD("acquire.gpu", out)) {}'
LOCK = "if (t % 32 == 0) {{ while (atomicCAS{0}(out, 0, 1)) {{}} {1} out[1] += 1; {2} atomicExch{0}(out, 0); }}"
FENCE = "__threadfence();"
BLOCK_FENCE = "__threadfence_block();"
TREE = """volatile __shared__ int s[256]; s[t] = 1; __syncthreads(); {};
for (int n = 128; n; n /= 2) {{ if (t < n) s[t] += s[t + n]; {}; }} if (t == 0) out[0] = s[0];"""
ABSENT = """__shared__ int s; if (t == 0) s = 1; __syncthreads(); out[t] = s;
if (t / 32 != {}) PTX("bar.sync 1, 96;"); if (t == 0) s = 2;"""
LAST_BLOCK = """__shared__ bool last; {0} int* part = out + 8;
if (t == 0) {{ part[b] = b + 1; {1} last = atomicInc((unsigned*)out, gridDim.x) == gridDim.x - 1; }}
__syncthreads(); {2} if (last && t < 4) out[16 + t] = part[t]; if (last && t == 0) out[0] = 0;"""
MESSAGE = (
    "volatile int* m = out + 8; if (b == 0) {{ *m = 7; {} atomicExch(out, 1); }} else {{ await(out, 1); out[9] = *m; }}"
)
RELAY = """int who = b * 64 + t;
if (who == 0) {{ out[8] = 1; __threadfence_block(); atomicExch(out, 1); }}
if (who == 32) {{ await(out, 1); {} atomicExch(out, 2); }}
if (who == 64) {{ await(out, 2); __threadfence(); out[8] = 2; }}"""
LOOK_BACK = """volatile int* sums = out; int before = 0;
if (b) {{ {} }} sums[b] = before + 1; out[64 + b] = before;"""
COPY = "__shared__ int s[128]; copy(s + t, out + t); {} out[256 + t] = s[{}];"
COMMIT = 'PTX("cp.async.commit_group;");'
TWO_COPIES = COMMIT + " copy(s + 64 + t, out + t); " + COMMIT + ' PTX("cp.async.wait_group 1;");'

CLEAN = set()
RACE = {"race"}
# The reasons of the races that are wanted, or "race" for one that has none; the grid; the block; the kernel.
ROWS = {
    # The verdict does not depend on which thread runs last.
    "the first thread reads a counter": (RACE, 4, 64, "out[8 + atomicAdd(out, 1)] = t; if (b + t == 0) out[1] = *out;"),
    "the last thread reads a counter": (RACE, 4, 64, "out[8 + atomicAdd(out, 1)] = t; if (b + t == 66) out[1] = *out;"),
    "the last thread reads a counter that is checked as an index": (
        RACE, 4, 64, "int i = atomicAdd(out, 1); if (i < 900) out[8 + i] = t; if (b + t == 66) out[1] = *out;"),
    "all clear a flag, and the last sets it": (
        {"race", "same_value"}, 2, 128, "*out = 0; __threadfence_block(); if (b + t == 128) *out = 1;"),
    "the first sets a flag before all clear it": (
        RACE, 1, 64, "if (t == 0) *out = 1; __threadfence_block(); *out = 0;"),
    "all set a flag that was cleared before a barrier": (
        {"same_value"}, 1, 64, "if (t == 0) *out = 2; __syncthreads(); *out = 1;"),
    "all set a flag and read it back": ({"same_value"}, 2, 64, "*out = 1; out[1 + 64 * b + t] = out[out[999]];"),
    "a second barrier is missing, though the value stays": (
        RACE, 1, 64, "__shared__ int s[64]; s[t] = 1; __syncthreads(); out[t] = s[63 - t]; s[t] = 1 + out[999];"
        "__syncthreads(); out[t] += s[t ^ 1];"),
    "warp 1 is left out of a barrier": (RACE, 1, 128, ABSENT.format(1)),
    "warp 2 is left out of a barrier": (RACE, 1, 128, ABSENT.format(2)),
    # Order needs a release and an acquire, each of a scope that holds both threads.
    "release and acquire": (CLEAN, 2, 32, HAND_OVER.format(RELEASE, ACQUIRE)),
    "a relaxed load": ({"missing_acquire"}, 2, 32, HAND_OVER.format(RELEASE, ACQUIRE.replace("acquire", "relaxed"))),
    "a relaxed store": ({"missing_release"}, 2, 32, HAND_OVER.format(RELEASE.replace("release", "relaxed"), ACQUIRE)),
    "an acquire of too narrow a scope": (
        {"narrow_scope", "missing_release"}, 2, 32, HAND_OVER.format(RELEASE, ACQUIRE.replace("gpu", "cta"))),
    "a release of another word": (
        {"missing_release"}, 2, 32,
        HAND_OVER.format('STORE("release.gpu", out + 1, 1); STORE("relaxed.gpu", out, 1);', ACQUIRE)),
    "a lock": (CLEAN, 4, 64, LOCK.format("", FENCE, FENCE)),
    "a lock with no fence after it is taken": ({"missing_acquire"}, 4, 32, LOCK.format("", "", FENCE)),
    "a lock with no fence before it is freed": ({"missing_release"}, 4, 32, LOCK.format("", FENCE, "")),
    "a lock with a block's fence after it is taken": ({"missing_acquire"}, 4, 32, LOCK.format("", BLOCK_FENCE, FENCE)),
    "a block's lock in one block": (CLEAN, 1, 128, LOCK.format("_block", BLOCK_FENCE, BLOCK_FENCE)),
    "a block's lock in two": ({"narrow_scope", "missing_release"}, 2, 32, LOCK.format("_block", FENCE, FENCE)),
    "a lock freed by a volatile store": (
        CLEAN, 4, 64, f"while (atomicCAS(out, 0, 1)) {{}} {FENCE} out[1] += 1; {FENCE} *(volatile int*)out = 0;"),
    "a lock freed by a plain store": (
        RACE, 2, 1, f"while (atomicCAS(out, 0, 1)) {{}} {FENCE} out[1] += 1; {FENCE} *out = 0;"),
    "a block's fence, then the device's": (CLEAN, 2, 64, RELAY.format(FENCE)),
    "a block's fence twice": ({"missing_release"}, 2, 64, RELAY.format(BLOCK_FENCE)),
    # The last-block idiom.
    "the last block reads volatile results": (CLEAN, 4, 32, LAST_BLOCK.format("volatile", FENCE, "")),
    "the last block reads plain results": ({"last_block"}, 4, 32, LAST_BLOCK.format("", FENCE, "")),
    "the last block fences, and reads plain results": (CLEAN, 4, 32, LAST_BLOCK.format("", FENCE, FENCE)),
    "the other blocks did not release": ({"missing_release"}, 4, 32, LAST_BLOCK.format("volatile", "", FENCE)),
    "a counter that is retried picks nobody": (
        {"missing_acquire"}, 4, 1,
        f"out[8 + b] = 1; {FENCE} atomicAdd(out, 1); await(out, 4); out[16 + b] = out[11 - b];"),
    # Volatile data is data, but a flag is fair.
    "a volatile tree with barriers": (CLEAN, 1, 256, TREE.format("", "__syncthreads()")),
    "a volatile tree with fences for barriers": (RACE, 1, 256, TREE.format("", BLOCK_FENCE)),
    "a volatile tree after one fence": (RACE, 1, 256, TREE.format(FENCE, "")),
    "a volatile counter after a fence": (RACE, 4, 64, f"{FENCE} *(volatile int*)out += 1;"),
    "a volatile array with no barrier": (RACE, 1, 64, "volatile int* a = out; a[t] = t + 1; out[64 + t] = a[63 - t];"),
    "a volatile message with the sender's fence": (CLEAN, 2, 1, MESSAGE.format(FENCE)),
    "a volatile message with no fence": ({"missing_release"}, 2, 1, MESSAGE.format("")),
    "a volatile message with a block's fence": ({"missing_release"}, 2, 1, MESSAGE.format(BLOCK_FENCE)),
    "a volatile reset among atomics": (RACE, 4, 1, "if (b == 2) *(volatile int*)out = 0; else atomicAdd(out, 1);"),
    "a volatile shared flag": (
        CLEAN, 1, 64, "__shared__ volatile int go; if (t == 0) go = 0; __syncthreads();"
        "if (t == 32) go = 1; if (t == 0) while (!go) {}"),
    "a volatile early exit": (
        CLEAN, 1, 64, """__shared__ volatile int found; if (t == 0) found = 0; __syncthreads();
        for (int i = 0; i < 8 && !found; i++) if (t * 8 + i == 100) { found = 1; out[0] = t; }"""),
    "a volatile flag between fences": (
        CLEAN, 2, 32,
        HAND_OVER.format(f"{FENCE} *(volatile int*)out = 1;", f"while (!*(volatile int*)out) {{}} {FENCE}")),
    "a look-back that waits for its value": (
        CLEAN, 8, 1,
        LOOK_BACK.format("before = sums[b - 1]; while (!before) { __nanosleep(9); before = sums[b - 1]; }")),
    "a look-back that does not wait": (RACE, 8, 1, LOOK_BACK.format("before = sums[b - 1];")),
    "a search is no wait": (
        RACE, 8, 1,
        LOOK_BACK.format("for (int i = 0; i < b; i++) { int v = sums[i]; if (v < 0) break; before += v; }")),
    # Peeks.
    "a peek before atomicMax": ({"peek_before_atomic"}, 1, 64, "if (out[0] < t + 1) atomicMax(out, t + 1);"),
    "a peek that picks a winner": (RACE, 1, 64, "if (out[0] == 0) atomicAdd(out, 1);"),
    "a peek whose atomic tests again": (
        {"peek_before_atomic"}, 1, 64, "if (out[0] < 9) { int i = atomicAdd(out, 1); if (i < 9) out[1 + i] = t; }"),
    "a peek whose atomic only gives an index": (RACE, 1, 64, "if (out[0] < 9) out[1 + atomicAdd(out, 1)] = t;"),
    "a peek before atomicOr": ({"peek_before_atomic"}, 1, 64, "if (!(out[0] >> t % 8 & 1)) atomicOr(out, 1 << t % 8);"),
    "a volatile maximum": (RACE, 2, 64, "volatile int* m = out; if (t + 64 * b > *m) *m = t + 64 * b;"),
    "a volatile word that is set to a constant": (CLEAN, 2, 64, "volatile int* m = out; if (!*m) *m = 1;"),
    "a store after the unlock": (
        {"after_release"}, 2, 1, f"while (atomicCAS(out, 0, 1)) {{}} {FENCE} out[2 + b] = out[1]; {FENCE}"
        "atomicExch(out, 0); if (b == 0) out[1] = 9; atomicAdd(out + 9, 1);"),
    "a read that is data is no peek": (RACE, 1, 64, "int i = out[0]; atomicAdd(out, 1); out[1 + t] = i;"),
    # The read-only cache, and asynchronous copies.
    "__ldg after a write": (
        {"read_only_cache"}, 1, 64, "out[t] = t; __syncthreads(); out[64 + t] = __ldg(out + 63 - t);"),
    "__ldg before a write": ({"read_only_cache"}, 1, 64, "int v = __ldg(out + 63 - t); __syncthreads(); out[t] = v;"),
    "__ldg in an update in place": (CLEAN, 1, 64, "out[t] = __ldg(out + t) + 1;"),
    "a copy that is waited for": (CLEAN, 1, 64, COPY.format('PTX("cp.async.wait_all;"); __syncthreads();', "63 - t")),
    "a barrier is no wait": ({"async_copy"}, 1, 64, COPY.format(COMMIT + "__syncthreads();", "63 - t")),
    "a wait is no barrier": (RACE, 1, 64, COPY.format('PTX("cp.async.wait_all;");', "63 - t")),
    "a copy in no group": ({"async_copy"}, 1, 64, COPY.format('PTX("cp.async.wait_group 0;");', "t")),
    "the older of two groups": (CLEAN, 1, 64, COPY.format(TWO_COPIES, "t")),
    "the newer of two groups": ({"async_copy"}, 1, 64, COPY.format(TWO_COPIES, "64 + t")),
}  # fmt: skip
NOTES = {"same_value", "peek_before_atomic", "last_block"}


def verdict(body, grid, block, **options):
    findings = run(body, grid, block, above=ABOVE, **options)[0].findings
    assert (findings["severity"] == "info").tolist() == findings["reason"].isin(NOTES).tolist()
    return set(findings["reason"].astype("string").fillna(findings["kind"].astype("string")))


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    wanted, grid, block, body = ROWS[name]
    assert verdict(body, grid, block) == wanted


@pytest.mark.parametrize(
    "name",
    [
        "a lock",
        "a lock with no fence after it is taken",
        "the last block reads plain results",
        "a volatile flag between fences",
        "a volatile message with no fence",
        "a look-back that waits for its value",
    ],
)
def test_a_debug_build_has_the_same_verdict(name):
    wanted, grid, block, body = ROWS[name]
    assert verdict(body, grid, block, options=["-G"]) == wanted
