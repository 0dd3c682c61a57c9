// Takes the steps of a scenario of test_one_meaning.py, each as a name and three numbers.
#include <cstdlib>
#include <string>

__global__ void fill(float* a) { a[blockIdx.x * 32 + threadIdx.x] = 1; }
__global__ void twice(const float* a, float* out) { int i = blockIdx.x * 32 + threadIdx.x; out[i] = 2 * a[i]; }
__global__ void append(float* a, int* count) { a[atomicAdd(count, 1)] = 1; }

int main(int count, char** words) {
    float* buffers[3];
    float host[80] = {};
    int* counter;
    cudaStream_t streams[3] = {};
    cudaEvent_t event;
    cudaMalloc(&buffers[0], sizeof host);
    cudaMalloc(&buffers[1], sizeof host);
    cudaMalloc(&buffers[2], sizeof host);
    cudaMalloc(&counter, sizeof(int));
    cudaMemset(counter, 0, sizeof(int));
    cudaStreamCreate(&streams[1]);
    cudaStreamCreate(&streams[2]);
    cudaEventCreate(&event);
    cudaDeviceSynchronize();
    for (int i = 1; i < count; i += 4) {
        std::string step = words[i];
        int x = atoi(words[i + 1]), y = atoi(words[i + 2]), z = atoi(words[i + 3]);
        if (step == "fill") fill<<<y, 32, 0, streams[z]>>>(buffers[x]);
        if (step == "twice") twice<<<2, 32, 0, streams[z]>>>(buffers[x], buffers[y]);
        if (step == "append") append<<<y, 1>>>(buffers[x], counter);
        if (step == "upload") cudaMemcpy(buffers[x], host, sizeof host, cudaMemcpyHostToDevice);
        if (step == "download") cudaMemcpy(host, buffers[x], sizeof host, cudaMemcpyDeviceToHost);
        if (step == "copy") cudaMemcpy(buffers[y], buffers[x], sizeof host, cudaMemcpyDeviceToDevice);
        if (step == "record") cudaEventRecord(event, streams[x]);
        if (step == "query") cudaEventQuery(event);
        if (step == "poll") while (cudaEventQuery(event) == cudaErrorNotReady) {}
        if (step == "wait") cudaStreamWaitEvent(streams[x], event);
        if (step == "finish") cudaStreamSynchronize(streams[x]);
    }
    cudaDeviceSynchronize();
}
