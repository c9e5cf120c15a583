// Turn points into sketches: float16 vectors whose distances are, within a margin, lower bounds.
#include "tiles.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP;  // a warp a point; a thread an axis

// Subnormals become zero here, so it does not matter what a tensor core does with them.
__device__ inline unsigned short to_half(double value) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return fabs(value) < 1.0 / 16384 ? 0 : bits;
}

// Encodes point rows[i] into sketch targets[i], or i if `targets` is null. A point is centred,
// scaled and pulled into a ball. With `axes`, (width, n_axes), the sketch is its coordinates on them
// and the norm of the rest. `norms` gets the squared norm of the rounded sketch.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
encode_sketches(const void* values, int format, const double* divisors, int width, const int* rows,
                const int* targets, int count, const double* center, double scale, double radius,
                const double* axes, int n_axes, int steps, unsigned short* sketches, float* norms) {
  __shared__ double staged[WARPS][THREADS];
  Points points{values, format, divisors, width};
  int warp = threadIdx.x / WARP;
  bool is_real = warp_in_grid() < count;  // a spare warp repeats the last point, for the barriers
  int at = is_real ? warp_in_grid() : count - 1, row = rows[at];
  auto centered = [&](int column) {
    return column < width ? points.coordinate(row, column) - center[column] : 0.0;
  };

  double squared = 0;
  for (int column = lane(); column < width; column += WARP) squared += centered(column) * centered(column);
  double length = sqrt(warp_sum(squared));
  double factor = length * scale > radius ? radius / length : scale;

  double rest = 0;
  if (axes) {
    double along[WARPS] = {};
    for (int first = 0; first < width; first += THREADS) {
      for (int column = lane(); column < THREADS; column += WARP)
        staged[warp][column] = centered(first + column) * factor;
      __syncthreads();
      for (int column = 0; (int)threadIdx.x < n_axes && column < min(THREADS, width - first); column++) {
        double weight = axes[(long long)(first + column) * n_axes + threadIdx.x];
#pragma unroll
        for (int point = 0; point < WARPS; point++) along[point] += staged[point][column] * weight;
      }
      __syncthreads();
    }
#pragma unroll
    for (int point = 0; point < WARPS; point++) staged[point][threadIdx.x] = along[point];
    __syncthreads();
    double covered = 0;
    for (int axis = lane(); axis < n_axes; axis += WARP) covered += staged[warp][axis] * staged[warp][axis];
    rest = sqrt(fmax((length * factor) * (length * factor) - warp_sum(covered), 0.0));
  }
  if (!is_real) return;

  int target = targets ? targets[at] : at;
  double norm = 0;
  for (int column = lane(); column < steps * WARP; column += WARP) {
    unsigned short bits = to_half(!axes             ? centered(column) * factor
                                  : column < n_axes ? staged[warp][column]
                                  : column == n_axes ? rest : 0.0);
    sketches[place(target, column, steps)] = bits;
    norm += from_half(bits) * from_half(bits);
  }
  norm = warp_sum(norm);
  if (lane() == 0) norms[target] = norm;
}
