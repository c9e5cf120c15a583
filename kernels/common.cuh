// Points as the host stores them, and the canonical distance between two of them.

constexpr int WARP = 32;
#define ALL_LANES 0xffffffffu
enum { NONE = -1 };

// How values are stored. The host's FORMATS has the same numbers.
enum Format { UINT8, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline long long warp_in_grid() {
  return (blockIdx.x * (long long)blockDim.x + threadIdx.x) / WARP;
}

// CuPy compiles with -ftz=true, under which a cast would flush subnormals to zero.
__device__ inline double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

__device__ inline double from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return widen(value);
}

// Folded by halves, as the CPU does. Addition commutes, so every lane gets the same bits.
__device__ inline double warp_sum(double value, int lanes = WARP) {
  for (int half = lanes / 2; half > 0; half /= 2)
    value = __dadd_rn(value, __shfl_xor_sync(ALL_LANES, value, half));
  return value;
}

__device__ inline double warp_max(double value) {
  for (int half = WARP / 2; half > 0; half /= 2)
    value = fmax(value, __shfl_xor_sync(ALL_LANES, value, half));
  return value;
}

// The first lane that holds the greatest value.
__device__ inline int best_lane(double value) {
  return __ffs(__ballot_sync(ALL_LANES, value == warp_max(value))) - 1;
}

struct Points {
  const void* values;
  int format;
  const double* divisors;  // a weight and a norm for each row; null if all are 1
  int width;

  // N coordinates, from every `stride`-th column; zero past the last. The loads are under way together.
  template <int N> __device__ void read(long long row, int first, int stride, double (&out)[N]) const {
    auto load = [&](auto* stored, auto to_double) {
#pragma unroll
      for (int at = 0, column = first; at < N; at++, column += stride)
        out[at] = to_double(column < width ? stored[row * width + column] : 0);
    };
    switch (format) {
      case UINT8: load((const unsigned char*)values, [](int value) { return value; }); break;
      case FLOAT16: load((const unsigned short*)values, [](int bits) { return from_half(bits); }); break;
      case BFLOAT16:
        load((const unsigned short*)values, [](unsigned bits) { return widen(__uint_as_float(bits << 16)); });
        break;
      case FLOAT32: load((const float*)values, [](float value) { return widen(value); }); break;
      default: load((const double*)values, [](double value) { return value; });
    }
#pragma unroll 1
    for (int which = 0; divisors && which < 2; which++) {
      double divisor = divisors[2 * row + which];
      if (divisor == 1) continue;
#pragma unroll
      for (int at = 0; at < N; at++)
        if (out[at] != 0) out[at] = __ddiv_rn(out[at], divisor);  // a zero would take the slow path
    }
  }

  __device__ double coordinate(long long row, int column) const {
    double one[1];
    read(row, column, 1, one);
    return one[0];
  }

  // By one lane: start bringing a row, or its beginning, into the cache.
  __device__ void prefetch(long long row) const {
    int size = width << (format == UINT8 ? 0 : format == FLOAT32 ? 2 : format == FLOAT64 ? 3 : 1);
    const char* line = (const char*)values + row * size;
#pragma unroll 1
    for (int at = 0; at < min(size, 8192); at += 128, line += 128)
      asm volatile("prefetch.global.L2 [%0];" : : "l"(line));
  }
};

// The canonical squared distance: partial sum j adds columns j, j + 32, ... unfused. Each run of
// LANES lanes shares the sums of one pair, so a warp can measure several.
template <int LANES>
__device__ inline double distance(const Points& points, int row, const Points& others, int other) {
  constexpr int SUMS = WARP / LANES, READ = 2 * SUMS;
  double sums[SUMS] = {}, own[READ], theirs[READ];
  for (int first = lane() % LANES; first < points.width; first += READ * LANES) {
    points.read(row, first, LANES, own);
    others.read(other, first, LANES, theirs);
#pragma unroll
    for (int at = 0; at < READ; at++) {
      double difference = __dsub_rn(own[at], theirs[at]);
      sums[at % SUMS] = __dadd_rn(sums[at % SUMS], __dmul_rn(difference, difference));
    }
  }
#pragma unroll
  for (int half = SUMS / 2; half > 0; half /= 2)
#pragma unroll
    for (int at = 0; at < half; at++) sums[at] = __dadd_rn(sums[at], sums[at + half]);
  return warp_sum(sums[0], LANES);
}
