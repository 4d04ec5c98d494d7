// Four ways to add up an array. Each block adds its share to
// *total. The block size is a power of two from 32 to 1024.

// Every other thread works, then every fourth, so each warp
// runs with few lanes.
__global__ void divergent(const float* x, float* total, int n) {
    __shared__ float partial[1024];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        if (t % (2 * step) == 0)
            partial[t] += partial[t + step];
        __syncthreads();
    }
    if (t == 0) atomicAdd(total, partial[0]);
}

// The first threads do the work, so warps are full, but their
// words share banks.
__global__ void strided(const float* x, float* total, int n) {
    __shared__ float partial[1024];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (unsigned step = 1; step < blockDim.x; step *= 2) {
        unsigned slot = 2 * step * t;
        if (slot < blockDim.x)
            partial[slot] += partial[slot + step];
        __syncthreads();
    }
    if (t == 0) atomicAdd(total, partial[0]);
}

// Neighbouring lanes read neighbouring words, so no bank is hit
// twice.
__global__ void sequential(const float* x, float* total, int n) {
    __shared__ float partial[1024];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half)
            partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) atomicAdd(total, partial[0]);
}

// Each warp adds up in registers, so one barrier is enough.
__global__ void shuffle(const float* x, float* total, int n) {
    __shared__ float partial[32];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    float sum = i < n ? x[i] : 0.0f;
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (t % 32 == 0) partial[t / 32] = sum;
    __syncthreads();
    if (t >= 32) return;
    sum = t < blockDim.x / 32 ? partial[t] : 0.0f;
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (t == 0) atomicAdd(total, sum);
}
