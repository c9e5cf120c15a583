// Runs CUDA kernels on the CPU: one fiber a thread, one block at a time, one warp at a time.
// A lane runs until it meets a warp operation or a barrier, so a missing one shows in some order.
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
static Index3 threadIdx, blockIdx, blockDim, gridDim;
using std::max;
using std::min;

namespace emulator {

enum State { READY, AT_WARP, AT_BARRIER, DONE };
struct Copy { void* to; const void* from; int group; };
struct Fiber { jmp_buf context; State state; int line, turn, groups; bool started, vote; std::vector<Copy> copies; };
constexpr int STACK = 1 << 16;
static Fiber fibers[1024];
static char stacks[1024][STACK];
static jmp_buf scheduler;
static int current;
static void (*body)(void**);
static void** arguments;
static const char* failure;
static double dot_error;  // -1 or 1: tensor cores err by all that the margin allows, this way
static bool any_voted;  // at the last barrier
static unsigned shared_size;
alignas(16) static char dynamic_shared[1 << 18];
alignas(16) static char mailboxes[32][2][32][128];  // by warp, turn and lane

__attribute__((noinline)) static void pause(State state, int line) {
  fibers[current].state = state, fibers[current].line = line;
  if (!_setjmp(fibers[current].context)) _longjmp(scheduler, 1);
}

static void live() {
  for (;;) body(arguments), pause(DONE, 0);
}

__attribute__((noinline)) static void resume(int thread) {
  current = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (fibers[current].started) _longjmp(fibers[current].context, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[current], context.uc_stack.ss_size = STACK;
  makecontext(&context, live, 0);
  fibers[current].started = true;
  setcontext(&context);
}

static void run_warp(int first, int size, bool backward) {
  for (;;) {
    int waiting = 0;
    for (int at = 0; at < size; at++) {
      int thread = first + (backward ? size - 1 - at : at);
      if (fibers[thread].state == READY) resume(thread);
      waiting += fibers[thread].state == AT_WARP;
    }
    if (!waiting) return;
    for (int at = first; at < first + size; at++) {
      if (waiting < 32 || fibers[at].line != fibers[first].line)
        failure = "a warp operation was not reached by all 32 lanes";
      fibers[at].state = READY;
    }
    if (failure) return;
  }
}

static void run_block(int threads, bool backward) {
  int warps = (threads + 31) / 32;
  for (int at = 0; at < threads; at++) fibers[at].state = READY, fibers[at].turn = 0, fibers[at].copies.clear();
  std::memset(dynamic_shared, 0xff, shared_size);
  while (!failure) {
    for (int at = 0; at < warps && !failure; at++) {
      int first = 32 * (backward ? warps - 1 - at : at);
      run_warp(first, min(32, threads - first), backward);
    }
    if (std::all_of(fibers, fibers + threads, [](Fiber& f) { return f.state == DONE; })) return;
    any_voted = std::any_of(fibers, fibers + threads, [](Fiber& f) { return f.vote; });
    for (int at = 0; at < threads && !failure; at++) {
      if (fibers[at].line != fibers[0].line) failure = "a barrier was not reached by all threads";
      fibers[at].state = READY;
    }
  }
}

// Posts a value, waits for the warp, and returns a reader of any lane's.
template <class T> auto exchange(const T& value, int line, unsigned mask = ~0u) {
  if (mask != ~0u) failure = "only whole-warp masks are emulated";
  auto box = mailboxes[current / 32][fibers[current].turn ^= 1];
  std::memcpy(box[current % 32], &value, sizeof value);
  pause(AT_WARP, line);
  return [box](int lane) -> const T& { return *reinterpret_cast<const T*>(box[lane & 31]); };
}

template <class To, class From> To bits(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

// "*f8" is a pointer to doubles, "*V24" to structs of 24 bytes, and "i4" an int.
template <class T> std::string code() {
  if constexpr (std::is_pointer_v<T>) return "*" + code<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else if constexpr (std::is_void_v<T>) return "any";
  else {
    const char* kind = std::is_class_v<T> ? "V" : std::is_same_v<T, bool> ? "b"
        : std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u";
    return kind + std::to_string(sizeof(T));
  }
}

template <class... T> const char* describe(void (*)(T...)) {
  static std::string codes = ((code<T>() + " ") + ...);
  return codes.c_str();
}

template <class... T, size_t... I> void call(void (*kernel)(T...), void** values, std::index_sequence<I...>) {
  kernel(*static_cast<T*>(values[I])...);
}
template <class... T> void call(void (*kernel)(T...), void** values) {
  call(kernel, values, std::index_sequence_for<T...>());
}

}  // namespace emulator

#define EXPORT_KERNEL(name)                                                       \
  extern "C" const char* describe_##name() { return emulator::describe(name); } \
  extern "C" void call_##name(void** values) { emulator::call(name, values); }

extern "C" const char* emulate(void (*kernel)(void**), void** values, const Index3* shape, int shared,
                               int backward, int error) {
  using namespace emulator;
  body = kernel, arguments = values, gridDim = shape[0], blockDim = shape[1];
  failure = nullptr, dot_error = error, shared_size = shared;
  unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
  for (unsigned at = 0; at < blocks && !failure; at++) {
    unsigned block = backward ? blocks - 1 - at : at;
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block(blockDim.x * blockDim.y * blockDim.z, backward);
  }
  if (failure) for (Fiber& fiber : fibers) fiber.started = false;
  return failure;
}

#define WARP_OPERATION int line = __builtin_LINE()
inline bool __syncthreads_or(bool vote, WARP_OPERATION) {
  emulator::fibers[emulator::current].vote = vote;
  emulator::pause(emulator::AT_BARRIER, line);
  return emulator::any_voted;
}
inline void __syncthreads(WARP_OPERATION) { __syncthreads_or(false, line); }
inline void __syncwarp(unsigned mask = ~0u, WARP_OPERATION) { emulator::exchange(0, line, mask); }
inline void __threadfence() {}
template <class T> T __shfl_sync(unsigned mask, T value, int lane, WARP_OPERATION) {
  return emulator::exchange(value, line, mask)(lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, WARP_OPERATION) {
  return __shfl_sync(mask, value, emulator::current ^ flip, line);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int step, WARP_OPERATION) {
  int lane = emulator::current % 32;
  return __shfl_sync(mask, value, lane + step < 32 ? lane + step : lane, line);
}
inline unsigned __ballot_sync(unsigned mask, bool vote, WARP_OPERATION) {
  auto votes = emulator::exchange(vote, line, mask);
  unsigned all = 0;
  for (int lane = 0; lane < 32; lane++) all |= unsigned(votes(lane)) << lane;
  return all;
}
inline bool __any_sync(unsigned mask, bool vote, WARP_OPERATION) { return __ballot_sync(mask, vote, line); }

template <class T> using Same = std::common_type_t<T>;
template <class T> T atomicExch(T* at, Same<T> value) { return std::exchange(*at, value); }
template <class T> T atomicAdd(T* at, Same<T> value) { return atomicExch(at, *at + value); }
template <class T> T atomicOr(T* at, Same<T> value) { return atomicExch(at, *at | value); }
template <class T> T atomicMin(T* at, Same<T> value) { return atomicExch(at, min(*at, value)); }
template <class T> T atomicMax(T* at, Same<T> value) { return atomicExch(at, max(*at, value)); }
template <class T> T atomicCAS(T* at, Same<T> old, Same<T> value) { return atomicExch(at, *at == old ? value : *at); }

inline int __ffs(unsigned value) { return __builtin_ffs(value); }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __longlong_as_double(long long value) { return emulator::bits<double>(value); }
inline long long __double_as_longlong(double value) { return emulator::bits<long long>(value); }
inline float __uint_as_float(unsigned value) { return emulator::bits<float>(value); }
template <class T> T __ldcg(const T* at) { return *at; }

// Addresses in dynamic shared memory count from its start.
inline size_t __cvta_generic_to_shared(const void* at) { return (const char*)at - emulator::dynamic_shared; }
inline void* __cvta_shared_to_generic(size_t at) {
  if (at % 16 == 0 && at + 16 <= emulator::shared_size) return emulator::dynamic_shared + at;
  emulator::failure = "an address is outside shared memory, or not aligned";
  return emulator::dynamic_shared;
}

// Inline PTX becomes a call to ptx_<instruction>, with the operands in the instruction's order.
inline void ptx_cvt_f64_f32(double& wide, float value) { wide = value; }

inline void ptx_prefetch_global_L2(const void*) {}

// A copy spoils its target at once, and lands only when it is waited for.
inline void ptx_cp_async_cg_shared_global(unsigned to, const void* from) {
  auto& fiber = emulator::fibers[emulator::current];
  fiber.copies.push_back({std::memset(__cvta_shared_to_generic(to), 0xff, 16), from, fiber.groups});
}
inline void ptx_cp_async_commit_group() { emulator::fibers[emulator::current].groups++; }
inline void ptx_cp_async_wait_group(int left) {
  auto& fiber = emulator::fibers[emulator::current];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - left; copy++) std::memcpy(copy->to, copy->from, 16);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

inline void ptx_ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned row) {
  auto rows = emulator::exchange(*(const uint4*)__cvta_shared_to_generic(row), -2);
  int lane = emulator::current % 32, first = 0;
  for (unsigned* into : {&a, &b, &c, &d}) *into = (&rows(first + lane / 4).x)[lane % 4], first += 8;
}

inline void ptx_cvt_f32_f16(float& value, unsigned short half) {
  value = emulator::bits<float>((half & 0x8000u) << 16 | (half & 0x7fffu) << 13) * 0x1p112f;
  if ((half & 0x7c00) == 0x7c00) value *= INFINITY;
}

inline void ptx_cvt_rn_f16_f64(unsigned short& half, double value) {
  int exponent = max(ilogb(value), -14);
  double steps = (exponent + 14) * 1024.0 + nearbyint(ldexp(fabs(value), 10 - exponent));
  half = (value < 0 ? 0x8000 : 0) | int(fmin(steps, 0x7c00));
}

// Each of the additions errs by 2^-22 of the magnitudes summed, all in one direction.
inline void ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
    unsigned b0, unsigned b1, float c0, float c1, float c2, float c3, int additions = 16) {
  struct Fragments { float row[2][4], column[4]; } mine;
  const unsigned packed[6] = {a0, a2, a1, a3, b0, b1};
  for (int at = 0; at < 12; at++)
    ptx_cvt_f32_f16(at < 8 ? mine.row[at / 4][at % 4] : mine.column[at - 8], packed[at / 2] >> at % 2 * 16);
  auto of = emulator::exchange(mine, -1);
  int group = emulator::current % 32 / 4, pair = emulator::current % 4;
  float* results[4] = {&d0, &d1, &d2, &d3};
  const float starts[4] = {c0, c1, c2, c3};
  for (int at = 0; at < 4; at++) {
    double sum = starts[at], size = fabs(sum);
    for (int part = 0; part < 4; part++) {
      const float* row = of(4 * group + part).row[at / 2];
      const float* column = of(4 * (2 * pair + at % 2) + part).column;
      for (int k = 0; k < 4; k++) sum += row[k] * column[k], size += fabsf(row[k] * column[k]);
    }
    *results[at] = sum + emulator::dot_error * (additions * 0x1p-22 - 0x1p-24) * size;  // the cast adds the rest
  }
}

// Its fragments are laid out as the first half of the above's.
inline void ptx_mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(
    float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned b0,
    float c0, float c1, float c2, float c3) {
  ptx_mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(d0, d1, d2, d3, a0, a1, 0, 0, b0, 0, c0, c1, c2, c3, 8);
}
