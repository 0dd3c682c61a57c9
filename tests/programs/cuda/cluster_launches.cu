// Asks what a GPU allows of clusters. cluster_launches.txt has its answers.
#include <cstdio>
#include <initializer_list>

__global__ void any() {}
__global__ void large() {}
__global__ void __cluster_dims__(2, 1, 1) pairs() {}
__global__ void __cluster_dims__() some_cluster() {}

#define SPECIAL(name) ({ unsigned value; asm("mov.u32 %0, %%" name ";" : "=r"(value)); value; })

__global__ void describe(int x, int y, int z)
{
    if (blockIdx.x != x || blockIdx.y != y || blockIdx.z != z) return;
    unsigned is_explicit;
    asm("{ .reg .pred p; mov.pred p, %%is_explicit_cluster; selp.u32 %0, 1, 0, p; }" : "=r"(is_explicit));
    printf("cluster %u %u %u of %u %u %u, ", SPECIAL("clusterid.x"), SPECIAL("clusterid.y"), SPECIAL("clusterid.z"),
           SPECIAL("nclusterid.x"), SPECIAL("nclusterid.y"), SPECIAL("nclusterid.z"));
    printf("block %u %u %u of %u %u %u, ", SPECIAL("cluster_ctaid.x"), SPECIAL("cluster_ctaid.y"), SPECIAL("cluster_ctaid.z"),
           SPECIAL("cluster_nctaid.x"), SPECIAL("cluster_nctaid.y"), SPECIAL("cluster_nctaid.z"));
    printf("rank %u of %u, explicit %u\n", SPECIAL("cluster_ctarank"), SPECIAL("cluster_nctarank"), is_explicit);
}

__global__ void __cluster_dims__(2, 1, 1) addresses()
{
    __shared__ unsigned long long barrier;
    if (blockIdx.x == 0) return;
    for (int rank = 0; rank < 2; ++rank) {
        void *mapped = __cluster_map_shared_rank(&barrier, rank);
        printf("rank %u, same %d, shared %u, in cluster %u\n", __cluster_query_shared_rank(mapped), mapped == &barrier,
               __isShared(mapped), __isClusterShared(mapped));
    }
    unsigned pending, at = __cvta_generic_to_shared(&barrier);
    asm volatile("{ .reg .b64 s; mbarrier.init.shared.b64 [%1], 9; mbarrier.arrive.noComplete.shared.b64 s, [%1], 2;"
                 "mbarrier.arrive.noComplete.shared.b64 s, [%1], 3; mbarrier.pending_count.b64 %0, s; }" : "=r"(pending) : "r"(at));
    printf("pending %u\n", pending);
}

cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};

cudaLaunchConfig_t configuration(dim3 grid, dim3 cluster)
{
    attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
    return {grid, 1, 0, 0, &attribute, 1};
}

void tell(const char *what)
{
    cudaError_t error = cudaGetLastError();
    cudaDeviceSynchronize();
    printf("%s: %s\n", what, cudaGetErrorName(error));
}

#define LAUNCH(kernel, grid, cluster, ...) \
    { auto config = configuration(grid, cluster); cudaLaunchKernelEx(&config, kernel, ##__VA_ARGS__); tell(#kernel " " #grid " " #cluster); }

int main()
{
    LAUNCH(any, 6, 3)
    LAUNCH(any, 6, 4)
    LAUNCH(any, 8, 8)
    LAUNCH(any, 9, 9)
    LAUNCH(any, 16, 16)
    LAUNCH(any, dim3(4, 3), dim3(2, 2))
    LAUNCH(any, 4, dim3(0, 0, 0))
    LAUNCH(any, 4, dim3(2, 0, 0))
    cudaFuncSetAttribute(large, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    tell("allow");
    LAUNCH(large, 16, 16)
    LAUNCH(large, 17, 17)
    LAUNCH(pairs, 4, 2)
    LAUNCH(pairs, 4, 4)
    LAUNCH(pairs, 4, 1)
    LAUNCH(some_cluster, 4, 4)
    pairs<<<3, 1>>>();
    tell("pairs<<<3>>>");
    some_cluster<<<4, 1>>>();
    tell("some_cluster<<<4>>>");
    LAUNCH(describe, dim3(4, 6, 4), dim3(2, 2, 2), 3, 4, 1)
    LAUNCH(describe, 4, 1, 3, 0, 0)
    describe<<<4, 1>>>(3, 0, 0);
    tell("describe<<<4>>>");
    addresses<<<2, 1>>>();
    tell("addresses");
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, pairs);
    printf("required %d %d %d, must be set %d\n", attributes.requiredClusterWidth, attributes.requiredClusterHeight,
           attributes.requiredClusterDepth, attributes.clusterDimMustBeSet);
    for (auto kernel : {any, large}) {
        int size = 0;
        auto config = configuration(16, 2);
        cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config);
        printf("largest %d\n", size);
    }
}
