// Two ways to transpose an n by n matrix, one thread an
// element.

// A warp reads along a row, but writes down a column: one
// sector for each lane.
__global__ void naive(const float* in, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float value = in[y * n + x];
    out[x * n + y] = value;
}

// The turn happens in shared memory, so both global accesses
// run along rows. With PAD = 0 a column of the tile lies in one
// bank. The block is TILE by TILE.
template <int TILE = 32, int PAD = 1>
__global__ void tiled(const float* in, float* out, int n) {
    __shared__ float tile[TILE][TILE + PAD];
    int tx = threadIdx.x, ty = threadIdx.y;
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    if (left + tx < n && top + ty < n)
        tile[ty][tx] = in[(top + ty) * n + left + tx];
    __syncthreads();
    if (top + tx >= n || left + ty >= n) return;
    float value = tile[tx][ty];
    out[(left + ty) * n + top + tx] = value;
}
