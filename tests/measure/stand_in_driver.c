// A stand-in for libcuda.so.1, checked against NVIDIA's own declarations.
// It ignores the machine code: every launch is a bf16 GEMM on the host, and takes 5 us of a pretend clock.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double LAUNCH_MS = 0.005;
static double now_ms;
static int capturing, captured, allowed_shared, unreleased;

static void *made(size_t bytes) { unreleased++; return malloc(bytes); }
static CUresult released(void *thing) { unreleased--; free(thing); return 0; }
__attribute__((destructor)) static void report(void) { fprintf(stderr, "unreleased: %d\n", unreleased); }

CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  char newer[200];
  void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  snprintf(newer, sizeof newer, "%s_v2", name);
  *found = dlsym(self, name) ?: dlsym(self, newer);
  return 0;
}

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGetCount(int *count) { *count = 1; return 0; }
CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strcpy(name, "Stand-in, sm_80"); return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8
         : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 10000 : 0;
  return 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = (void *)1; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuCtxSynchronize(void) { return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { *stream = (void *)7; return 0; }

CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) { *at = (CUdeviceptr)made(bytes); return 0; }
CUresult cuMemFree(CUdeviceptr at) { return released((void *)at); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) { memcpy((void *)to, from, n); return 0; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) { memcpy(to, (void *)from, n); return 0; }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t n) { memset((void *)to, byte, n); return 0; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = made(1);
  return memcmp(image, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : 0;
}
CUresult cuModuleUnload(CUmodule module) { return released(module); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (void *)module;
  return strcmp(name, "gemm") ? CUDA_ERROR_NOT_FOUND : 0;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) allowed_shared = value;
  return 0;
}

union bits { float value; unsigned word; };
static float widened(unsigned short half) { return (union bits){.word = (unsigned)half << 16}.value; }

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned by, unsigned bz, unsigned threads,
                        unsigned ty, unsigned tz, unsigned shared, CUstream stream, void **given, void **extra) {
  if (shared > allowed_shared || threads != 128 || stream != (void *)7 || extra || *(void **)given[7])
    return CUDA_ERROR_INVALID_VALUE;
  if (capturing) { captured++; return 0; }
  unsigned short *a = *(void **)given[0], *b = *(void **)given[1], *c = *(void **)given[2];
  int m = *(int *)given[3], n = *(int *)given[4], k = *(int *)given[5];
  for (int at = 0; at < m * n; at++) {
    union bits sum = {0};
    for (int i = 0; i < k; i++) sum.value += widened(a[at / n * k + i]) * widened(b[at % n * k + i]);
    c[at] = (sum.word + 0x8000) >> 16;
  }
  now_ms += LAUNCH_MS;
  return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { *event = made(sizeof(double)); return 0; }
CUresult cuEventDestroy(CUevent event) { return released(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { *(double *)event = now_ms; return 0; }
CUresult cuEventSynchronize(CUevent event) { return 0; }
CUresult cuEventElapsedTime(float *ms, CUevent a, CUevent b) { *ms = *(double *)b - *(double *)a; return 0; }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) { capturing = 1; return captured = 0; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { *graph = made(1); return capturing = 0; }
CUresult cuGraphDestroy(CUgraph graph) { return released(graph); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
  *ready = made(1);
  return 0;
}
CUresult cuGraphExecDestroy(CUgraphExec ready) { return released(ready); }
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) { now_ms += captured * LAUNCH_MS; return 0; }
