__device__ int width = 4;

__device__ float pick(const float* rows, long id) {
    return rows[id * width];
}
