// The simulated machine: its GPUs, who holds their memory, and pending faults.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

constexpr size_t MIB = 1 << 20;
constexpr int MAX_GPUS = 16;

struct Gpu {
  size_t total;    // bytes on the card
  size_t foreign;  // bytes held by programs outside the simulation
  bool broken;     // listed, but no context can be made on it
  bool fast;       // a faster model, which CUDA numbers first
};

struct Holder {
  unsigned pid;
  size_t bytes;
};

const std::vector<Gpu>& gpus();
std::string state_dir();
std::string uuid_of(int gpu);
inline std::string name_of(int gpu) { return gpus()[gpu].fast ? "Simulated fast GPU" : "Simulated GPU"; }

// Live simulated processes that hold memory on a physical GPU.
std::vector<Holder> holders(int gpu);
size_t used_bytes(int gpu);
void account(int gpu, int64_t bytes);

// The physical GPU behind this thread's current CUDA device, or -1.
int current_gpu();
// The error that any call needing a context gets now, or 0.
int context_error();
// The injected error due at this call of `point`, or 0.
int injected(const char* point);
