// What CUDA C gives a kernel, for g++. Threads run one after another; in a
// kernel with barriers each is a fiber that yields at __syncthreads().
#pragma once
#include <assert.h>
#include <math.h>
#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __shared__ alignas(16) static
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

#include "cuda_fp16.h"

template <class A, class B, class R = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>>
R min(A a, B b) { return R(b) < R(a) || a != a ? b : a; }
template <class A, class B, class R = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>>
R max(A a, B b) { return R(b) > R(a) || a != a ? b : a; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

#define CUDASIM_ATOMICS(T)                                                       \
  inline T atomicAdd(T* at, T value) { T old = *at; *at += value; return old; } \
  inline T atomicExch(T* at, T value) { T old = *at; *at = value; return old; } \
  inline T atomicCAS(T* at, T expected, T value) { T old = *at; if (old == expected) *at = value; return old; }
CUDASIM_ATOMICS(int) CUDASIM_ATOMICS(unsigned) CUDASIM_ATOMICS(unsigned long long) CUDASIM_ATOMICS(float) CUDASIM_ATOMICS(double)

namespace cudasim {

struct Fiber { jmp_buf at; dim3 index; bool done; };
constexpr size_t STACK_BYTES = 32 << 10;
static Fiber fibers[1024], *running;
static jmp_buf scheduler;
static void (*body)(void**);
static void** arguments;

static void fiber_main() {
  body(arguments);
  running->done = true;
  _longjmp(scheduler, 1);
}

static __attribute__((noinline)) void step(Fiber* fiber, char* new_stack) {
  running = fiber;
  threadIdx = fiber->index;
  if (_setjmp(scheduler)) return;
  if (!new_stack) _longjmp(running->at, 1);
  asm volatile("mov %0, %%rsp; call *%1" : : "r"(new_stack), "r"(fiber_main) : "memory");
}

static void run_block(bool barriers) {
  static char* stacks = barriers ? static_cast<char*>(aligned_alloc(64, 1024 * STACK_BYTES)) : nullptr;
  unsigned count = 0;
  for (unsigned z = 0; z < blockDim.z; z++)
    for (unsigned y = 0; y < blockDim.y; y++)
      for (unsigned x = 0; x < blockDim.x; x++) {
        threadIdx = {x, y, z};
        if (!barriers) { body(arguments); continue; }
        Fiber* fiber = fibers + count++;
        fiber->index = threadIdx;
        fiber->done = false;
        step(fiber, stacks + count * STACK_BYTES);
      }
  for (bool waiting = true; std::exchange(waiting, false);)
    for (unsigned i = 0; i < count; i++)
      if (!fibers[i].done) { step(fibers + i, nullptr); waiting = true; }
}

static void run_grid(const unsigned* shape, bool barriers) {
  gridDim = {shape[0], shape[1], shape[2]};
  blockDim = {shape[3], shape[4], shape[5]};
  for (unsigned z = 0; z < gridDim.z; z++)
    for (unsigned y = 0; y < gridDim.y; y++)
      for (unsigned x = 0; x < gridDim.x; x++) { blockIdx = {x, y, z}; run_block(barriers); }
}

template <class... A, size_t... I>
void call(void (*kernel)(A...), void** given, std::index_sequence<I...>) { kernel(*static_cast<A*>(given[I])...); }
template <class... A>
void call(void (*kernel)(A...), void** given) { call(kernel, given, std::index_sequence_for<A...>()); }

}  // namespace cudasim

static inline void __syncthreads() { if (!_setjmp(cudasim::running->at)) _longjmp(cudasim::scheduler, 1); }

#define CUDASIM_LAUNCHER(name, barriers)                                                                        \
  extern "C" __attribute__((visibility("default"), externally_visible)) void cudasim_launch_##name(const unsigned* shape, void** given) { \
    cudasim::body = [](void** all) { cudasim::call(name, all); };                                              \
    cudasim::arguments = given;                                                                                 \
    cudasim::run_grid(shape, barriers);                                                                         \
  }
