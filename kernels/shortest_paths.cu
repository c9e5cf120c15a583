// Shortest paths from many sources: one block a source, relaxing a frontier until it is empty.
//
// Adding a weight never reverses the order of two rounded sums, so the fixed point is Dijkstra's,
// bit for bit, in whatever order threads run. Only logarithms round differently from the host's.

#include "common.cuh"

// How a path's weights add up. The host's geodesic/weights.py has the same numbers.
enum Mode { SUM, LOG_SUM, MAX };

__device__ inline double extend(int mode, double path, double weight) {
  if (mode == SUM) return __dadd_rn(path, weight);
  double larger = fmax(path, weight);
  return mode == MAX ? larger : __dadd_rn(larger, log1p(exp(-fabs(path - weight))));
}

// `table` is (sources, n_vertices) and comes out as doubles, none above `ceiling`. Only a source's
// own entry can be negative, so their bits order as signed integers do, and the minimum is an
// integer atomic. `scratch` is (sources, 3, n_vertices). A launch runs the rounds from `start` to
// `stop`, and leaves the size of each source's frontier in `sizes` for the next.
extern "C" __global__ void from_sources(const long long* offsets, const int* targets,
                                        const double* weights, int n_vertices, int mode,
                                        double zero, double ceiling, const int* sources,
                                        long long* table, int* scratch, int* sizes, int start, int stop) {
  long long* best = table + (long long)blockIdx.x * n_vertices;
  int* queued_in = scratch + 3LL * blockIdx.x * n_vertices;  // the last round that queued a vertex
  __shared__ int n_next;
  auto frontier_of = [&](int round) { return queued_in + (1LL + round % 2) * n_vertices; };

  int source = sources[blockIdx.x], n_open = start ? sizes[blockIdx.x] : 1;
  for (int vertex = threadIdx.x; start == 0 && vertex < n_vertices; vertex += blockDim.x) {
    best[vertex] = __double_as_longlong(vertex == source ? zero : ceiling);
    queued_in[vertex] = NONE;
  }
  if (start == 0 && threadIdx.x == 0) frontier_of(0)[0] = source;
  if (n_open == 0) return;

  for (int round = start; round < stop && n_open > 0; round++) {
    int *frontier = frontier_of(round), *next = frontier_of(round + 1);
    if (threadIdx.x == 0) n_next = 0;
    __syncthreads();
    // A value read here may fall later in the round; whoever lowers it queues the vertex again.
    const volatile long long* latest = best;
    for (int at = threadIdx.x; at < n_open; at += blockDim.x) {
      int vertex = frontier[at];
      double so_far = __longlong_as_double(latest[vertex]);
      for (long long arc = offsets[vertex]; arc < offsets[vertex + 1]; arc++) {
        int target = targets[arc];
        long long key = __double_as_longlong(extend(mode, so_far, weights[arc]));
        if (key < latest[target] && key < atomicMin(&best[target], key) &&
            atomicExch(&queued_in[target], round) != round)
          next[atomicAdd(&n_next, 1)] = target;
      }
    }
    __syncthreads();
    n_open = n_next;
    __syncthreads();
  }
  if (threadIdx.x == 0) sizes[blockIdx.x] = n_open;
}
