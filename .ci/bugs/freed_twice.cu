// The line of an inline function's call must be found in the host's debug information.
struct Owner {
    int* data;
    Owner() { cudaMalloc(&data, 128); }
    ~Owner() {
        cudaFree(data);  // the bug
    }
};

__global__ void fill(int* out) { out[threadIdx.x] = 1; }

void use(Owner copy) { fill<<<1, 32>>>(copy.data); }

int main() {
    Owner owner;
    use(owner);
}
