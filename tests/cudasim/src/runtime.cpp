// The CUDA runtime API: devices, memory, streams, events and injected faults.
// Everything is synchronous, and device memory is host memory.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "machine.h"

namespace {

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INIT_ERROR = 3, BUSY = 46, NO_DEVICE = 100, BAD_ORDINAL = 101 };

struct ErrorText { const char *runtime, *driver, *text; bool sticky; };
const std::map<int, ErrorText> ERRORS = {
    {0, {"cudaSuccess", "CUDA_SUCCESS", "no error", false}},
    {1, {"cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument", false}},
    {2, {"cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory", false}},
    {3, {"cudaErrorInitializationError", "CUDA_ERROR_NOT_INITIALIZED", "initialization error", false}},
    {46, {"cudaErrorDevicesUnavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA-capable device(s) is/are busy or unavailable", false}},
    {100, {"cudaErrorNoDevice", "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected", false}},
    {101, {"cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal", false}},
    {200, {"cudaErrorInvalidKernelImage", "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid", false}},
    {214, {"cudaErrorECCUncorrectable", "CUDA_ERROR_ECC_UNCORRECTABLE", "uncorrectable ECC error encountered", true}},
    {500, {"cudaErrorSymbolNotFound", "CUDA_ERROR_NOT_FOUND", "named symbol not found", false}},
    {700, {"cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered", true}},
    {702, {"cudaErrorLaunchTimeout", "CUDA_ERROR_LAUNCH_TIMEOUT", "the launch timed out and was terminated", true}},
    {710, {"cudaErrorAssert", "CUDA_ERROR_ASSERT", "device-side assert triggered", true}},
    {719, {"cudaErrorLaunchFailure", "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure", true}},
    {801, {"cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED", "operation not supported", false}},
    {999, {"cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", "unknown error", false}},
};
const ErrorText& describe(int code) { return ERRORS.count(code) ? ERRORS.at(code) : ERRORS.at(999); }

struct Fault { std::string point; int code; long after, times; int gpu; bool sticky; };
struct Block { size_t bytes; int ordinal, gpu; };
constexpr int HANG = -1;

std::mutex state_lock;
std::vector<Fault> faults;
std::map<std::string, long> calls;
std::map<char*, Block> blocks;
std::vector<int> visible;
pid_t initialised_by;
int sticky_error;
thread_local int ordinal;

// As in CUDA: the fastest GPUs come first, unless the order of the bus is asked for.
std::vector<int> cuda_order() {
  std::vector<int> order;
  for (size_t gpu = 0; gpu < gpus().size(); gpu++) order.push_back(gpu);
  const char* rule = getenv("CUDA_DEVICE_ORDER");
  if (!rule || strcmp(rule, "PCI_BUS_ID"))
    std::stable_partition(order.begin(), order.end(), [](int gpu) { return gpus()[gpu].fast; });
  return order;
}

// As in CUDA: the variable is read once, and the list ends at its first bad entry.
std::vector<int> read_visible_devices() {
  std::vector<int> found, order = cuda_order();
  const char* list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return order;
  std::stringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    int match = -1;
    for (size_t at = 0; at < order.size(); at++)
      if (item == std::to_string(at) || (item.size() > 4 && uuid_of(order[at]).starts_with(item))) match = order[at];
    if (match < 0) break;
    found.push_back(match);
  }
  return found;
}

// As in CUDA: a child forked after the first call can never use a GPU.
int init_error() {
  if (!initialised_by) {
    visible = read_visible_devices();
    initialised_by = getpid();
  }
  if (initialised_by != getpid()) return INIT_ERROR;
  return visible.empty() ? NO_DEVICE : 0;
}

int ordinal_error(int device) {
  if (int error = init_error()) return error;
  return device < 0 || device >= int(visible.size()) ? BAD_ORDINAL : 0;
}

int error_at(const char* point) {
  int error = context_error();
  return error ? error : injected(point);
}

double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

int current_gpu() { return init_error() ? -1 : visible[ordinal]; }

int context_error() {
  if (int error = init_error()) return error;
  return gpus()[visible[ordinal]].broken ? BUSY : sticky_error;
}

int injected(const char* point) {
  int code = 0;
  {
    std::lock_guard guard(state_lock);
    calls[point]++;
    for (auto& fault : faults) {
      if (fault.point != point || !fault.times || (fault.gpu >= 0 && fault.gpu != current_gpu())) continue;
      if (fault.after-- > 0) continue;
      if (fault.times > 0) fault.times--;
      code = fault.code;
      if (fault.point == "cublas") sticky_error = fault.sticky ? 719 : sticky_error;
      else if (fault.sticky || describe(code).sticky) sticky_error = code;
      break;
    }
  }
  while (code == HANG) sleep(1);
  return code;
}

#define CHECK(call) if (int error = (call)) return error

extern "C" {

void cudasim_fail(const char* point, int code, long after, long times, int gpu, int sticky) {
  std::lock_guard guard(state_lock);
  faults.push_back({point, code, after, times, gpu, bool(sticky)});
}
void cudasim_clear() { std::lock_guard guard(state_lock); faults.clear(); }
void cudasim_revive() { sticky_error = 0; }
long cudasim_calls(const char* point) { std::lock_guard guard(state_lock); return calls[point]; }
int cudasim_initialised() { return initialised_by != 0; }
int cudasim_unsupported() { return 801; }

const char* cudaGetErrorName(int code) { return describe(code).runtime; }
const char* cudaGetErrorString(int code) { return describe(code).text; }
int cuGetErrorName(int code, const char** out) { *out = describe(code).driver; return 0; }
int cuGetErrorString(int code, const char** out) { *out = describe(code).text; return 0; }
int cudaGetLastError() { return sticky_error; }
int cudaDriverGetVersion(int* version) { *version = 12090; return 0; }
int cudaRuntimeGetVersion(int* version) { *version = 12090; return 0; }

int cudaGetDeviceCount(int* count) { CHECK(init_error()); *count = visible.size(); return 0; }
int cudaGetDevice(int* device) { CHECK(init_error()); *device = ordinal; return 0; }
int cudaSetDevice(int device) { CHECK(ordinal_error(device)); ordinal = device; return 0; }
int cudaDeviceSynchronize() { return error_at("sync"); }
int cudaDeviceCanAccessPeer(int* can, int, int) { *can = 0; return 0; }

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  static const std::map<int, int> values = {
      {1, 1024}, {2, 1024}, {3, 1024}, {4, 64}, {5, 2147483647}, {6, 65535}, {7, 65535},
      {8, 49152}, {10, 32}, {16, 2}, {41, 1}, {75, 8}, {76, 0}};
  CHECK(ordinal_error(device));
  *value = values.count(attribute) ? values.at(attribute) : 0;
  return 0;
}

int cudaDeviceGetPCIBusId(char* text, int size, int device) {
  CHECK(ordinal_error(device));
  snprintf(text, size, "0000:%02X:00.0", visible[device] + 1);
  return 0;
}

int cuInit() { return init_error(); }
int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }
int cuDeviceGet(int* device, int number) { *device = number; return ordinal_error(number); }
int cuDeviceGetPCIBusId(char* text, int size, int device) { return cudaDeviceGetPCIBusId(text, size, device); }

int cudaGetDeviceProperties_v2(char* out, int device) {
  struct Head {  // the leading fields of CUDA 12's cudaDeviceProp
    char name[256]; unsigned char uuid[16]; char luid[8]; unsigned node_mask;
    size_t total, shared; int registers, warp; size_t pitch;
    int threads, block[3], grid[3], clock; size_t constant; int major, minor;
  };
  CHECK(ordinal_error(device));
  int gpu = visible[device];
  Head head{{}, {0x51, 0, 0, uint8_t(gpu)}, {}, 0, gpus()[gpu].total, 49152, 65536, 32, 0,
            1024, {1024, 1024, 64}, {2147483647, 65535, 65535}, 0, 65536, 8, 0};
  snprintf(head.name, sizeof head.name, "%s", name_of(gpu).c_str());
  memset(out, 0, 1032);
  memcpy(out, &head, sizeof head);
  return 0;
}

int cudaMemGetInfo(size_t* free, size_t* total) {
  CHECK(context_error());
  *total = gpus()[current_gpu()].total;
  *free = *total - std::min(*total, used_bytes(current_gpu()));
  return 0;
}

int cudaMalloc(void** out, size_t bytes) {
  CHECK(error_at("malloc"));
  int gpu = current_gpu();
  if (used_bytes(gpu) + bytes > gpus()[gpu].total || posix_memalign(out, 512, bytes)) return OUT_OF_MEMORY;
  std::lock_guard guard(state_lock);
  blocks[static_cast<char*>(*out)] = {bytes, ordinal, gpu};
  account(gpu, bytes);
  return 0;
}

int cudaFree(void* pointer) {
  CHECK(context_error());
  if (!pointer) return 0;
  std::lock_guard guard(state_lock);
  auto block = blocks.find(static_cast<char*>(pointer));
  if (block == blocks.end()) return INVALID_VALUE;
  account(block->second.gpu, -int64_t(block->second.bytes));
  blocks.erase(block);
  free(pointer);
  return 0;
}

int cudaPointerGetAttributes(void* out, char* pointer) {
  struct Attributes { int type, device; void *on_device, *on_host; };
  CHECK(context_error());
  std::lock_guard guard(state_lock);
  auto block = blocks.upper_bound(pointer);
  bool on_device = block != blocks.begin() && (--block, pointer < block->first + block->second.bytes);
  *static_cast<Attributes*>(out) = on_device ? Attributes{2, block->second.ordinal, pointer, nullptr}
                                             : Attributes{0, -2, nullptr, pointer};
  return 0;
}

int cudaHostAlloc(void** out, size_t bytes, unsigned) {
  CHECK(error_at("pinned"));
  return posix_memalign(out, 4096, bytes) ? OUT_OF_MEMORY : 0;
}
int cudaFreeHost(void* pointer) { CHECK(context_error()); free(pointer); return 0; }
int cudaHostRegister(void*, size_t, unsigned) { return context_error(); }
int cudaHostUnregister(void*) { return context_error(); }

int cudaMemcpy(void* to, void* from, size_t bytes) { CHECK(error_at("memcpy")); memmove(to, from, bytes); return 0; }
int cudaMemcpyAsync(void* to, void* from, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaMemcpyPeer(void* to, int, void* from, int, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaMemcpyPeerAsync(void* to, int, void* from, int, size_t bytes) { return cudaMemcpy(to, from, bytes); }
int cudaMemset(void* to, int value, size_t bytes) { CHECK(context_error()); memset(to, value, bytes); return 0; }
int cudaMemsetAsync(void* to, int value, size_t bytes) { return cudaMemset(to, value, bytes); }

int cudaStreamCreate(void** stream) { CHECK(context_error()); *stream = malloc(1); return 0; }
int cudaStreamCreateWithFlags(void** stream) { return cudaStreamCreate(stream); }
int cudaStreamCreateWithPriority(void** stream) { return cudaStreamCreate(stream); }
int cudaStreamDestroy(void* stream) { free(stream); return context_error(); }
int cudaStreamSynchronize() { return error_at("sync"); }
int cudaStreamQuery() { return context_error(); }
int cudaStreamWaitEvent() { return context_error(); }
int cudaStreamIsCapturing(void*, int* status) { *status = 0; return 0; }
int cudaLaunchHostFunc(void*, void (*call)(void*), void* data) { CHECK(context_error()); call(data); return 0; }

int cudaEventCreate(double** event) { CHECK(context_error()); *event = new double(); return 0; }
int cudaEventCreateWithFlags(double** event) { return cudaEventCreate(event); }
int cudaEventDestroy(double* event) { delete event; return context_error(); }
int cudaEventRecord(double* event) { *event = now_ms(); return context_error(); }
int cudaEventQuery() { return context_error(); }
int cudaEventSynchronize() { return error_at("sync"); }
int cudaEventElapsedTime(float* ms, double* start, double* end) { *ms = *end - *start; return context_error(); }

}  // extern "C"
