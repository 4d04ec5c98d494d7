// c = a times b, all n by n. The block is TILE by TILE, one
// thread an element of c.
template <int TILE = 16>
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float sum = 0.0f;
    for (int k0 = 0; k0 < n; k0 += TILE) {
        a_tile[ty][tx] = row < n && k0 + tx < n ? a[row * n + k0 + tx] : 0.0f;
        b_tile[ty][tx] = column < n && k0 + ty < n ? b[(k0 + ty) * n + column] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; ++k)
            sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}
