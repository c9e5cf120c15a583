// Products of sketches on tensor cores. Four warps multiply a tile of 128 queries by one of 128
// nodes, a quarter each, while the next columns of both are on their way into shared memory.
#include "common.cuh"

constexpr int TILE = 128, QUARTER = TILE / 2, STEP = 32;  // rows, a warp's rows, columns at a time
constexpr int STRIPS = QUARTER / 16, GROUPS = QUARTER / 8;
constexpr int STAGES = 3, STAGE_BYTES = TILE * STEP * 2, TILE_THREADS = 4 * WARP;

// Each step of a tile is one run of memory, made of the 8 x 8 matrices that ldmatrix reads.
__device__ inline long long place(long long row, int column, int steps) {
  int matrix = row % TILE / 8 * (STEP / 8) + column % STEP / 8;
  return (row / TILE * steps + column / STEP) * (TILE * STEP) + matrix * 64 + row % 8 * 8 + column % 8;
}

// Lane 4g + t holds, of each strip of 16 rows and group of 8 columns, rows g and g + 8 of columns
// 2t and 2t + 1.
using Products = float[STRIPS][GROUPS][4];

__device__ inline int first_row_of_warp() { return threadIdx.x / WARP / 2 * QUARTER; }
__device__ inline int first_column_of_warp() { return threadIdx.x / WARP % 2 * QUARTER; }

// Turing has no asynchronous copy, and only the shape 16 x 8 by 8 x 8.
#if __CUDA_ARCH__ < 800
__device__ inline void start_copy(unsigned to, const void* from) {
  *(uint4*)__cvta_shared_to_generic(to) = *(const uint4*)from;
}
__device__ inline void close_copies() {}
template <int LEFT> __device__ inline void await_copies() {}

__device__ inline void multiply_add(float (&sum)[4], const unsigned (&left)[4], const unsigned* right) {
#pragma unroll
  for (int half = 0; half < 2; half++)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(right[half]));
}
#else
__device__ inline void start_copy(unsigned to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(from) : "memory");
}
__device__ inline void close_copies() { asm volatile("cp.async.commit_group ;" : : : "memory"); }
template <int LEFT> __device__ inline void await_copies() {  // all but the last LEFT that were closed
  asm volatile("cp.async.wait_group %0;" : : "n"(LEFT) : "memory");
}

__device__ inline void multiply_add(float (&sum)[4], const unsigned (&left)[4], const unsigned* right) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}
#endif

// Lane 8m + r gives the address of row r of matrix m.
__device__ inline void load_matrices(unsigned (&into)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3]) : "r"(address) : "memory");
}

// The node tiles that a block visits: `stride` apart, and round the end.
struct Tour {
  int tile, stride, n_tiles;

  __device__ void advance() { tile += tile + stride < n_tiles ? stride : stride - n_tiles; }
};

// Shared memory holds STAGES steps of nodes, and after them the queries: all their steps if
// `keeps_queries`, and otherwise as many as of the nodes. Stages are offsets in bytes.
struct Pipeline {
  static constexpr int WARP_BYTES = STAGE_BYTES * WARP / TILE_THREADS;  // that a warp copies of a step
  static constexpr int QUERIES = STAGES * STAGE_BYTES;
  const char *query_tile, *node_tiles;  // from this thread's share on
  unsigned steps, shared;
  bool keeps_queries;
  Tour ahead;
  unsigned ahead_step = 0, stage = 0, spare_stage = (STAGES - 1) * STAGE_BYTES;

  __device__ static unsigned own_share() { return threadIdx.x / WARP * WARP_BYTES + lane() * 16; }

  __device__ Pipeline(const void* queries, const void* nodes, int steps, void* staged, bool keeps_queries, Tour tour)
      : query_tile((const char*)queries + (long long)blockIdx.x * steps * STAGE_BYTES + own_share()),
        node_tiles((const char*)nodes + own_share()), steps(steps), shared(__cvta_generic_to_shared(staged)),
        keeps_queries(keeps_queries), ahead(tour) {
    for (int step = 0; keeps_queries && step < steps; step++) copy_step(QUERIES + step * STAGE_BYTES, query_tile, step);
    for (int at = 0; at < STAGES - 1; at++) fetch(at * STAGE_BYTES, keeps_queries);
  }

  __device__ void copy_step(unsigned to, const char* tiles, unsigned step) const {
    const char* from = tiles + (unsigned long long)step * STAGE_BYTES;
#pragma unroll
    for (int at = 0; at < WARP_BYTES; at += WARP * 16) start_copy(shared + own_share() + to + at, from + at);
  }

  // Past the block's last turn this fetches tiles that are not used, which is cheaper than asking.
  __device__ void fetch(unsigned stage, bool has_queries) {
    copy_step(stage, node_tiles, ahead.tile * steps + ahead_step);
    if (!has_queries) copy_step(QUERIES + stage, query_tile, ahead_step);
    close_copies();
    if (++ahead_step == steps) {
      ahead_step = 0;
      ahead.advance();
    }
  }

  template <bool HAS_QUERIES> __device__ __forceinline__ void add_step(Products& sums, int step, bool is_idle) {
    constexpr int MATRIX = 128, EIGHT_ROWS = MATRIX * STEP / 8;  // bytes
    int low = lane() / 8 % 2, high = lane() / 16, row = lane() % 8 * 16;
    unsigned left = shared + (first_row_of_warp() / 8 + low) * EIGHT_ROWS + high * MATRIX + row;
    unsigned right = shared + (first_column_of_warp() / 8 + high) * EIGHT_ROWS + low * MATRIX + row;
    left += QUERIES + (HAS_QUERIES ? step * STAGE_BYTES : stage), right += stage;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      unsigned rows[STRIPS][4], columns[GROUPS / 2][4];
#pragma unroll
      for (int at = 0; at < STRIPS; at++) {
        load_matrices(rows[at], left + 2 * (at * EIGHT_ROWS + half * MATRIX));
        load_matrices(columns[at], right + 2 * (at * EIGHT_ROWS + half * MATRIX));
      }
      if (half == 0) {
        fetch(spare_stage, HAS_QUERIES);
        spare_stage = stage, stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
      }
      if (is_idle) return;
#pragma unroll
      for (int group = 0; group < GROUPS; group++)
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
          multiply_add(sums[strip][group], rows[strip], columns[group / 2] + group % 2 * 2);
    }
  }

  template <bool HAS_QUERIES> __device__ __forceinline__ void add_steps(Products& sums, bool is_idle) {
    add_step<HAS_QUERIES>(sums, 0, is_idle);  // apart, so that the compiler need not zero the sums
#pragma unroll 1
    for (int step = 1; step < steps; step++) {
      await_copies<STAGES - 2>();
      __syncthreads();
      add_step<HAS_QUERIES>(sums, step, is_idle);
    }
  }

  // By the block: the products with the tour's next tile. Returns whether any thread voted.
  __device__ __forceinline__ bool multiply(Products& sums, bool is_idle, bool vote) {
    await_copies<STAGES - 2>();
    vote = __syncthreads_or(vote);
    if (keeps_queries) add_steps<true>(sums, is_idle);
    else add_steps<false>(sums, is_idle);
    return vote;
  }
};
