// Short names for Hopper's instructions, for the examples in rules.md.
// They are macros, so that a finding is on the example's own line.

#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define SHARED(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))

#define cluster_sync() PTX("barrier.cluster.arrive; barrier.cluster.wait;")
#define in_block(rank, pointer) ((int*)__cluster_map_shared_rank(pointer, rank))

#define fence_proxy_async() PTX("fence.proxy.async;")
#define mbarrier_init(barrier) PTX("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;", SHARED(barrier))
#define arrive(barrier) PTX("mbarrier.arrive.shared.b64 _, [%0];", SHARED(barrier))
#define expect_bytes(barrier, bytes) \
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", SHARED(barrier), "r"(bytes))
#define wait_for_phase(barrier, parity) \
    PTX("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }", \
        SHARED(barrier), "r"(parity))

#define bulk_load(to, from, bytes, barrier) \
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
        SHARED(to), "l"(from), "r"(bytes), SHARED(barrier))
#define bulk_store(to, from, bytes) \
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;", \
        "l"(to), SHARED(from), "r"(bytes))
#define bulk_wait() PTX("cp.async.bulk.wait_group 0;")

// Starts a 64 × 8 × 16 product of halves. A and B both begin at the start of the tile.
#define wgmma(sums, tile) \
    asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 " \
        "{%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
        : "l"(__cvta_generic_to_shared(tile) >> 4 | 8ll << 16 | 16ll << 32) : "memory")
#define wgmma_wait() PTX("wgmma.wait_group.sync.aligned 0;")
