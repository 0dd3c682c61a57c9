__global__ void fill(float *out) {
    out[threadIdx.x] = 1;  // the bug
}

int main() {
    float *out;
    cudaMalloc(&out, 100 * sizeof(float));
    fill<<<1, 128>>>(out);
    cudaFree(out);
}
