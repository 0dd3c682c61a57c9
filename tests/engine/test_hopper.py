"""Clusters, bulk copies and warpgroup products: each fault, with its cause, beside its correct twin."""

import itertools

import numpy as np
import pytest

import kitlib
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.memory import tensor_maps
from kitlib.running.cuda.memory.arrays import upload

HEADER = r"""
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define AT(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define INIT(bar, count) ASM("mbarrier.init.shared.b64 [%0], %1;", AT(bar), "r"(count))
#define ARRIVE(bar) ASM("mbarrier.arrive.shared.b64 _, [%0];", AT(bar))
#define EXPECT(bar, bytes) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", AT(bar), "r"(bytes))
#define WAIT(bar, parity) ASM("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }", \
    AT(bar), "r"(parity))
#define BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define LOAD(to, from, bytes, bar) ASM(BULK " [%0], [%1], %2, [%3];", AT(to), "l"(from), "r"(bytes), AT(bar))
#define STORE(to, from, bytes) ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" \
    "cp.async.bulk.commit_group;", "l"(to), AT(from), "r"(bytes))
#define FENCE ASM("fence.proxy.async;")
#define ARRIVE_AT_CLUSTER ASM("barrier.cluster.arrive;")
#define WAIT_FOR_CLUSTER ASM("barrier.cluster.wait;")
#define SYNC ASM("barrier.cluster.arrive; barrier.cluster.wait;")
#define IN(rank, p) ((int *)__cluster_map_shared_rank(p, rank))
#define REMOTE(rank, p) AT(__cluster_map_shared_rank(p, rank))
struct alignas(64) Map { char bytes[128]; };
"""


def compiled(body, cluster=None, parameters=""):
    """The body sees `out`, `in`, `bug`, its thread `t`, its block `b`, a `tile` of 1,024 ints and four barriers."""
    source = f"""{HEADER}
    __global__ void {f"__cluster_dims__({cluster})" if cluster else ""} k(int *out, int *in, int bug{parameters}) {{
        __shared__ alignas(1024) int tile[1024];
        __shared__ long long bars[4];
        int t = threadIdx.x, b = blockIdx.x;
        {body}
    }}"""
    return kitlib.Kernel.from_cuda(source, options=["-arch=compute_90a"])


def run(kernel, grid, block, bug, *more, **settings):
    out = np.zeros(1024, np.int32)
    return kitlib.run(kernel, grid, block, out, np.arange(1024, dtype=np.int32), bug, *more, **settings), out


def causes(case):
    return kitlib.diagnose(case)["rule"].tolist()


def check(kernel, grid, block, expected, bugs):
    """With `bug` 0 it is clean and gives what is expected. With 1, 2 and so on it has each of those causes alone."""
    case, out = run(kernel, grid, block, 0)
    assert case.findings.query("severity != 'info'")["message"].tolist() == []
    assert out[: len(expected)].tolist() == list(expected)
    assert [causes(run(kernel, grid, block, bug)[0]) for bug in range(1, len(bugs) + 1)] == [[rule] for rule in bugs]


@pytest.mark.parametrize("sync", ["SYNC", 'ARRIVE_AT_CLUSTER; ASM("nanosleep.u32 1;"); WAIT_FOR_CLUSTER'])
def test_distributed_shared_memory(sync):
    body = f"""if (bug == 4) *IN(b % 4 ^ 1, tile + 100 + t) = 0;
        {sync}; tile[t] = 100 * b + t; __syncthreads();
        if (bug != 1) {{ {sync}; }}
        out[b * 32 + t] = *IN(bug == 3 ? b % 4 + 1 : (b + 1) % 4, tile + 31 - t);
        if (bug != 2) {{ {sync}; }}"""
    expected = [100 * (b // 4 * 4 + (b + 1) % 4) + 31 - t for b in range(8) for t in range(32)]
    bugs = ["missing_cluster_sync", "block_left_early", "rank_past_cluster", "missing_cluster_sync"]
    check(compiled(body, "4"), 8, 32, expected, bugs)


def test_a_remote_access_has_the_bounds_of_its_array():
    case, _ = run(compiled("tile[t] = 1; SYNC; out[t] = *IN(b ^ 1, tile + t - bug); SYNC;", "2"), 2, 1, 1)
    assert case.findings.query("kind == 'invalid_access'")[["alloc_name", "offset"]].values.tolist()[0] == ["tile", -4]


def test_a_relaxed_arrival_carries_only_what_a_fence_has_released():
    body = """SYNC; tile[t] = t; if (!bug) ASM("fence.acq_rel.cluster;");
        ASM("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"); out[b * 4 + t] = *IN(b ^ 1, tile + t); SYNC;"""
    check(compiled(body, "2"), 2, 4, [0, 1, 2, 3] * 2, ["missing_cluster_sync"])


def test_a_cluster_barrier_counts_those_that_left_and_no_others():
    kernel = compiled("if (b == 1 && !bug) return; if (b == 1) while (!*(volatile int *)out) {} SYNC; *out = 1;", "2")
    assert kitlib.status(run(kernel, 2, 1, 0)[0]) == "clean"
    assert "cluster's threads never come here" in " ".join(run(kernel, 2, 1, 1)[0].findings["message"])


def test_the_scope_of_a_cluster_covers_that_cluster_only():
    kernel = compiled('ASM("red.relaxed.cluster.add.u32 [%0], 1;", "l"(out + (bug ? 0 : b / 2)));', "2")
    check(kernel, 4, 8, [16, 16], ["needs_atomic"])


@pytest.mark.parametrize("cluster", [None, "2"])
def test_a_fence_reaches_only_as_far_as_its_scope(cluster):
    body = """
        #define SCOPED(scope) if (scope == 0) ASM("fence.acq_rel.gpu;"); \
            else if (scope == 1) ASM("fence.acq_rel.cluster;"); else ASM("fence.acq_rel.cta;")
        if (b == 0) { out[1 + t] = 7; SCOPED(bug % 3); __syncthreads(); if (t == 0) atomicExch(out, 1); }
        if (b == bug / 9) { while (!atomicAdd(out, 0)) {} SCOPED(bug / 3 % 3); out[100 + t] = out[2 - t]; }"""
    kernel = compiled(body, cluster)
    for reader, release, acquire in itertools.product((1, 2), range(3), range(3)):
        reaches = max(release, acquire) <= (cluster is not None and reader == 1)
        diagnosis = kitlib.diagnose(run(kernel, 4, 2, 9 * reader + 3 * acquire + release)[0])
        assert diagnosis["rule"].tolist() == ([] if reaches else ["missing_fence"])
        assert (
            reaches or reader == 1 or release != acquire or "does not reach the other block" in diagnosis["summary"][0]
        )


def test_a_flag_in_another_blocks_memory_needs_the_scope_of_the_cluster():
    body = """tile[0] = 0; SYNC;
        if (b == 0) {
            *IN(1, tile + 1) = 7;
            if (bug) ASM("fence.acq_rel.cta;"); else ASM("fence.acq_rel.cluster;");
            ASM("st.relaxed.cluster.u32 [%0], 1;", "l"(IN(1, tile)));
        } else {
            for (int on = 0; !on;) asm volatile("ld.acquire.cluster.u32 %0, [%1];" : "=r"(on) : "l"(tile) : "memory");
            *out = tile[1];
        }
        SYNC;"""
    check(compiled(body, "2"), 2, 1, [7], ["missing_cluster_sync"])


def test_a_chosen_block_brings_its_cluster():
    _, out = run(compiled("SYNC; out[blockIdx.y * 4 + b] = 1;", "2, 2"), (4, 2), 1, 0, blocks=[3])
    assert out[:8].tolist() == [0, 0, 1, 1] * 2


def test_a_grid_that_the_cluster_does_not_divide():
    assert causes(run(compiled("out[b] = 1;", "2"), 3, 1, 0)[0]) == ["cluster_does_not_fit"]


def test_a_pipeline_of_bulk_loads():
    body = """if (t < 2) { INIT(bars + t, 1); INIT(bars + 2 + t, 32); } FENCE; __syncthreads();
        int sum = 0;
        for (int i = 0; i < 6; ++i) {
            int s = i % 2, parity = i / 2 & 1;
            if (t == 0) {
                if (bug != 1) WAIT(bars + 2 + s, parity ^ 1);
                EXPECT(bars + s, bug == 3 ? 256 : bug == 4 ? 32 : 128);
                LOAD(tile + 32 * s, in + 32 * i + (bug == 6 ? 900 : 0), bug == 5 ? 120 : 128, bars + s);
            } else if (t >= 32 && (bug != 2 || i == 0)) {
                if (bug == 2) __nanosleep(1); else WAIT(bars + s, parity);
                sum += tile[32 * s + t - 32];
                ARRIVE(bars + 2 + s);
            }
            if (bug == 2) break;
        }
        if (t >= 32) out[t - 32] = sum;"""
    kernel = compiled(body)
    bugs = ["stage_refilled_in_use", "copy_not_complete", *["transaction_count_wrong"] * 2, *["invalid_bulk_copy"] * 2]
    check(kernel, 1, 64, [480 + 6 * t for t in range(32)], bugs)
    assert "expects 256 bytes, and copies send it 128" in run(kernel, 1, 64, 3)[0].findings["message"][0]


PIPELINE_FAULTS = {
    "none": None,
    "no wait for the consumers": "stage_refilled_in_use",
    "the producer's parity never changes": "stage_refilled_in_use",
    "released before it is read": "stage_refilled_in_use",
    "no wait for the copy": "copy_not_complete",
    "the consumers' parity is flipped": "copy_not_complete",
    "the consumers' parity never changes": "copy_not_complete",
    "read before the wait": "copy_not_complete",
}


@pytest.mark.parametrize("producer", [0, 31, 63])
def test_the_cause_of_a_pipelines_race_is_the_same_whichever_side_runs_first(producer):
    """In a warp of its own, the producer runs ahead. As one of the consumers, it stays in step."""
    body = f"""if (t < 2) {{ INIT(bars + t, 1); INIT(bars + 2 + t, 32); }} FENCE; __syncthreads();
        int sum = 0, lane = t % 32;
        for (int i = 0; i < 6; ++i) {{
            int s = i % 2, parity = i / 2 & 1;
            if (t == {producer}) {{
                if (bug != 1) WAIT(bars + 2 + s, bug == 2 ? i < 2 : parity ^ 1);
                EXPECT(bars + s, 128);
                LOAD(tile + 32 * s, in + step * i, 128, bars + s);
            }}
            if (t / 32 == {int(producer == 0)}) {{
                if (bug == 7) sum += tile[32 * s + lane];
                if (bug != 4) WAIT(bars + s, bug == 5 ? parity ^ 1 : bug == 6 ? 0 : parity);
                if (bug == 3) ARRIVE(bars + 2 + s);
                if (bug != 7) sum += tile[32 * s + lane];
                if (bug != 3) ARRIVE(bars + 2 + s);
            }}
        }}
        out[t] = sum;"""
    kernel = compiled(body, parameters=", int step")
    for step in (32, 0):
        found = {name: causes(run(kernel, 1, 64, bug, step)[0]) for bug, name in enumerate(PIPELINE_FAULTS)}
        assert found.pop("none") == []
        # With its phases out of step, a pipeline may hang before any access races.
        ended = {name: rules for name, rules in found.items() if "phase_never_completes" not in rules}
        assert ended == {name: [PIPELINE_FAULTS[name]] for name in ended}
        assert {"released before it is read", "read before the wait"} <= ended.keys()
        assert (producer, step) != (0, 32) or len(ended) == 6


@pytest.mark.parametrize("issuer", [0, 31])
def test_a_pipeline_that_frees_its_stage_by_a_barrier(issuer):
    body = f"""if (t == {issuer}) {{ INIT(bars, 1); FENCE; EXPECT(bars, 128); LOAD(tile, in, 128, bars); }}
        __syncthreads();
        for (int i = 0; i < 4; ++i) {{
            WAIT(bars, bug == 2 ? 0 : i & 1);
            __syncthreads();
            out[t] += tile[t];
            if (bug != 1) __syncthreads();
            if (t == {issuer} && i < 3) {{ EXPECT(bars, 128); LOAD(tile, in + 32 * i + 32, 128, bars); }}
            if (bug == 2 && i == 1) break;
        }}"""
    check(compiled(body), 1, 32, [192 + 4 * t for t in range(32)], ["stage_refilled_in_use", "copy_not_complete"])


@pytest.mark.parametrize("issuer", [0, 31])
def test_a_copy_over_what_threads_wrote_is_not_blamed_on_either_side(issuer):
    body = f"""tile[t] = 5; if (t == 0) INIT(bars, 1); FENCE; __syncthreads();
        out[32 + t] = tile[31 - t];
        if (bug != 1) __syncthreads();
        if (t == {issuer}) {{ EXPECT(bars, 128); LOAD(tile, in, 128, bars); }}
        __syncthreads();
        if (bug != 2) WAIT(bars, 0);
        out[t] = tile[t];"""
    check(compiled(body), 1, 32, range(32), ["copy_not_ordered", "copy_not_complete"])


@pytest.mark.parametrize("reader", [0, 1])
@pytest.mark.parametrize("side", ["writer", "reader"])
def test_global_memory_needs_a_proxy_fence_too(reader, side):
    fence = 'if (bug == 0) ASM("fence.proxy.async.global;"); if (bug == 2) ASM("fence.proxy.async.shared::cta;");'
    body = f"""if (t == 0) INIT(bars, 1); FENCE; __syncthreads();
        if (b == 0) {{
            in[t] = 2 * t; {fence * (side == "writer")} __threadfence(); __syncthreads();
            if (t == 0) atomicExch(out + 99, 1);
        }}
        if (b != {reader}) return;
        if (t == 0) {{
            while (!atomicAdd(out + 99, 0)) {{}}
            __threadfence(); {fence * (side == "reader")} EXPECT(bars, 128); LOAD(tile, in, 128, bars);
        }}
        WAIT(bars, 0); out[t] = tile[t];"""
    check(compiled(body), 2, 32, range(0, 64, 2), ["missing_proxy_fence"] * 2)


def test_another_blocks_writes_need_a_proxy_fence():
    body = """FENCE; SYNC; *IN(b ^ 1, tile + t) = t; if (bug == 0) FENCE; SYNC; if (bug == -1) FENCE;
        if (t == 0) { STORE(out + 32 * b, tile, 128); ASM("cp.async.bulk.wait_group 0;"); }"""
    check(kernel := compiled(body, "2"), 2, 32, [*range(32)] * 2, ["missing_proxy_fence"])
    assert causes(run(kernel, 2, 32, -1)[0]) == []


def test_one_threads_wait_for_a_copy_reaches_others_through_a_barrier():
    body = """if (t == 0) { INIT(bars, 1); FENCE; EXPECT(bars, 256); LOAD(tile, in, 256, bars); WAIT(bars, bug / 2); }
        if (bug != 1) __syncthreads();
        out[t] = tile[t];"""
    check(compiled(body), 1, 64, range(64), ["copy_not_complete"] * 2)


def test_a_refill_with_the_same_bytes_is_still_a_refill():
    body = """INIT(bars + t, 1); INIT(bars + 2 + t, 1); FENCE; __syncthreads();
        for (int i = 0; i < 2; ++i) {
            if (t == 0) { if (i && !bug) WAIT(bars + 2, 0); EXPECT(bars + i, 128); LOAD(tile, in, 128, bars + i); }
            else { WAIT(bars + i, 0); out[i] = tile[5]; ARRIVE(bars + 2); }
        }"""
    check(compiled(body), 1, 2, [5, 5], ["stage_refilled_in_use"])


def test_an_mbarrier_that_lacks_arrivals():
    body = "if (t == 0) INIT(bars, 32 + bug); __syncthreads(); ARRIVE(bars); WAIT(bars, 0); out[t] = in[t];"
    check(compiled(body), 1, 32, range(32), ["phase_never_completes"])


def test_bulk_stores():
    body = """for (int i = 0; i < 2; ++i) {
            tile[t] = 64 * i + t;
            if (bug != 1) FENCE;
            if (bug != 4) __syncthreads();
            if (t == (bug == 4 ? 63 : 0)) {
                STORE(out + 64 * i, tile, 256);
                if (bug == 2) ASM("cp.async.bulk.wait_group.read 1;"); else ASM("cp.async.bulk.wait_group.read 0;");
            }
            __syncthreads();
        }
        if (t == 0 && bug != 4) { if (bug != 3) ASM("cp.async.bulk.wait_group 0;"); out[128] = out[127] + 1; }"""
    bugs = ["missing_proxy_fence", "missing_bulk_wait", "missing_bulk_wait", "missing_barrier"]
    check(compiled(body), 1, 64, range(129), bugs)


def test_the_issuer_may_fence_after_the_barrier_but_not_before():
    body = """tile[t] = t; if (t == 0 && bug) FENCE; __syncthreads();
        if (t == 0) { if (!bug) FENCE; STORE(out, tile, 256); ASM("cp.async.bulk.wait_group 0;"); }"""
    check(compiled(body), 1, 64, range(64), ["missing_proxy_fence"])


def test_multicast_and_asynchronous_stores_between_blocks():
    body = """if (t == 0) { INIT(bars, 1); FENCE; EXPECT(bars, 128 + 4 * 32); } SYNC;
        if (b == 0 && t == 0) ASM(BULK ".multicast::cluster [%0], [%1], 128, [%2], %3;", AT(tile), "l"(in), AT(bars),
            "h"((short)3));
        ASM("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];", REMOTE(b ^ 1, tile + 32 + t),
            "r"(100 * b), REMOTE(b ^ 1, bars));
        if (bug != 1) WAIT(bars, 0);
        out[32 * b + t] = tile[t] + tile[32 + t];"""
    check(compiled(body, "2"), 2, 32, [*range(100, 132), *range(32)], ["copy_not_complete"])


def test_a_bulk_copy_and_a_reduction_into_another_block():
    body = """tile[t] = t + 100 * b; tile[64 + t] = 1000; if (t == 0) { INIT(bars, 1); EXPECT(bars, 256); } FENCE; SYNC;
        #define TO_PEER(how, type, at) ASM("cp" how ".async.bulk.shared::cluster.shared::cta" \
            ".mbarrier::complete_tx::bytes" type " [%0], [%1], 128, [%2];", REMOTE(b ^ 1, tile + at), AT(tile), \
            REMOTE(b ^ 1, bars))
        if (t == 0) { TO_PEER("", "", 32); TO_PEER(".reduce", ".add.s32", 64); }
        WAIT(bars, 0); out[32 * b + t] = tile[32 + t] + tile[64 + t]; SYNC;"""
    check(compiled(body, "2"), 2, 32, [1000 + 2 * (t + 100 * (1 - b)) for b in range(2) for t in range(32)], [])


def test_warpgroup_products():
    body = r"""float d[4] = {};
        long long tiles = (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8ll << 16 | 16ll << 32;
        for (int i = 1; i < 3; ++i) {
            for (int at = t; at < (bug == 5 ? 512 : 576); at += 128) tile[at] = i == 1 ? 0x3C003C00 : 0x40004000;
            if (bug != 1) FENCE;
            __syncthreads();
            if (bug == 4 && t >= 96) return;
            asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
                "{%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                : "l"(tiles), "l"(tiles + (bug == 3 ? 250 : 128)) : "memory");
            if (bug == 2) ASM("wgmma.wait_group.sync.aligned 1;"); else ASM("wgmma.wait_group.sync.aligned 0;");
            __syncthreads();
        }
        out[t] = d[3];"""
    bugs = ["missing_proxy_fence", "missing_wgmma_wait", "invalid_bulk_copy", "divergent_barrier", "read_before_write"]
    check(compiled(body), 1, 128, [16 + 64] * 128, bugs)


@pytest.mark.parametrize(
    ("qualifier", "rows", "column", "words", "expected"),
    [
        ("__grid_constant__", 6, 0, "", []),
        ("__grid_constant__", 8, 0, "which has 384 bytes", ["tensor_map_too_large"]),
        ("__grid_constant__", 6, 1, "multiple of 16 bytes", ["invalid_bulk_copy"]),
        ("", 6, 0, "__grid_constant__", ["invalid_bulk_copy"]),
    ],
)
def test_tensor_copies(qualifier, rows, column, words, expected):
    body = """if (t == 0) { INIT(bars, 1); FENCE; EXPECT(bars, 256);
            ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[%0], [%1, {%2, 4}], [%3];", AT(tile), "l"(&map), "r"(bug), AT(bars)); }
        __syncthreads(); WAIT(bars, 0); out[t] = tile[t];"""
    matrix = upload(default_device(), np.arange(96, dtype=np.int32))
    encoded = tensor_maps.encode(3, matrix.buffer.address, (16, rows), (64,), (16, 4), (1, 1))
    case, out = run(compiled(body, parameters=f", const {qualifier} Map map"), 1, 64, column, encoded)
    assert causes(case) == expected
    assert words in " ".join(case.findings["message"])
    assert expected or out[:64].tolist() == [*range(64, 96), *[0] * 32]


def origins(case, element):
    """The elements of `in` that one of `out` was made of."""
    steps = kitlib.trace(case, element=("out", element)).why()
    return sorted(set(steps.query("event == 'load' and name == 'in'")["element"]))


def test_the_debugger_follows_a_value_through_copies_and_another_block():
    body = """if (t == 0) { INIT(bars, 1); FENCE; EXPECT(bars, 128); LOAD(tile, in + 32 * b, 128, bars); }
        __syncthreads(); WAIT(bars, 0); SYNC;
        tile[32 + t] = *IN(b ^ 1, tile + 31 - t); FENCE; SYNC;
        if (t == 0) { STORE(out + 32 * b, tile + 32, 128); ASM("cp.async.bulk.wait_group 0;"); }"""
    case, out = run(compiled(body, "2"), 2, 32, 0)
    assert out[5] == 58
    assert origins(case, 5) == [58]


def test_the_debugger_follows_a_value_through_a_warpgroups_product():
    body = """int d[4] = {};
        for (int at = t; at < 576; at += 128) tile[at] = in[at];
        FENCE; __syncthreads();
        long long tiles = (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8ll << 16 | 16ll << 32;
        asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {%0, %1, %2, %3}, "
            "%4, %5, 1; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "l"(tiles), "l"(tiles + 128) : "memory");
        out[t] = d[1];"""
    # Thread 37 has row 17 and column 3. Each is two pieces of four ints, 32 ints apart.
    starts = [128 + 4, 128 + 36, 512 + 12, 512 + 44]
    assert origins(run(compiled(body), 1, 128, 0)[0], 37) == [start + at for start in starts for at in range(4)]


def test_a_discarded_line_is_unwritten_until_it_is_written_again():
    body = """for (int i = 0; i < 3; ++i) {
            if (i != 2 || bug != 1) in[t] = t + i;
            __syncthreads(); out[t] += in[t]; __syncthreads();
            if (t == 0 && i == 1) ASM("discard.global.L2 [%0], 128;", "l"(in + (bug == 2 ? 1024 : 0)));
            __syncthreads();
        }"""
    kernel = compiled(body)
    found = [set(run(kernel, 1, 32, bug)[0].findings["kind"]) for bug in range(3)]
    assert found == [set(), {"uninitialized_read"}, {"invalid_access"}]


@pytest.mark.parametrize(("device", "target"), [(None, 900), ("Tesla T4", 750), ("A100 80GB", 800), ("B200", 900)])
def test_a_kernel_is_compiled_for_the_gpu_and_keeps_its_variables(device, target):
    kernel = kitlib.Kernel.from_cuda(
        "__device__ int more; __global__ void k(int *out) { *out = __CUDA_ARCH__ + more; }"
    )
    kernel.module.write("more", 1)
    out = np.zeros(1, np.int32)
    case = kitlib.run(kernel, 1, 1, out, device=device)
    assert out[0] == target + 1
    assert case.findings["reason"].tolist() == ["nearest_target"] * (device == "B200")
