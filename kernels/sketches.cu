// The tensor-core filter. A warp multiplies the sketches of 64 queries by those of 64 nodes in its
// registers, and settles the few pairs that pass there and then: no product reaches device memory.
//
// A pair passes for one of its ends if  dot - base(other end) >= need(this end),  which is
// |a - b|^2 <= bound^2 rearranged. docs/gpu.md proves that no neighbour fails it.
#include "search.cuh"

constexpr int WARPS = 4, TILE = 64, STRIP = 16, GROUPS = TILE / 8;

struct Margins {
  double scale;
  int steps;

  // Half a squared norm, less this end's share of the error in a dot product.
  __device__ float base(float norm) const {
    return norm * (0.5f - (steps * WARP + 8) * (0.5f / (1 << 22)));
  }

  __device__ float need(float norm, double squared_distance) const {
    if (squared_distance < 0) return infinity();
    double range = fmin(sqrt(squared_distance) * scale, 1e6);  // no two sketches are that far apart
    double bound = (range + sqrt(widen(norm)) / 1024) * (1 + 1.0 / 512) + 3;
    return widen(base(norm)) - bound * bound / 2;
  }
};

// One warp's shared memory. An infinite base or need lets nothing pass.
struct Scratch {
  float query_base[TILE], query_need[TILE], node_base[TILE], node_need[TILE];
  float dots[STRIP][TILE + 8];
};

// Turing's only shape: 16 x 8 by 8 x 8.
__device__ inline void multiply_add_half(float (&sum)[4], unsigned upper, unsigned lower, unsigned right) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(upper), "r"(lower), "r"(right));
}

// Adds a 16 x 16 by 16 x 8 product. Lane 4g + t holds rows g and g + 8 of the left side, column g
// of the right, and columns 2t and 2t + 1 of those rows of the result. A dot product does not
// depend on the order of its terms, so any four of a sketch's numbers serve, if both sides agree.
__device__ inline void multiply_add(float (&sum)[4], unsigned upper0, unsigned upper1, unsigned lower0,
                                    unsigned lower1, unsigned right0, unsigned right1) {
#if __CUDA_ARCH__ < 800
  multiply_add_half(sum, upper0, lower0, right0);
  multiply_add_half(sum, upper1, lower1, right1);
#else
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(upper0), "r"(lower0), "r"(upper1), "r"(lower1), "r"(right0), "r"(right1));
#endif
}

using Products = float[TILE / STRIP][GROUPS][4];

// `left` and `right` point at this lane's share of a tile's first block.
__device__ __forceinline__ void multiply_tiles(Products& sums, const uint4* left,
                                               const uint4* right, int steps) {
  for (int step = 0; step < steps; step++) {
    uint4 rows[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; group++) rows[group] = left[(group * steps + step) * WARP];
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
      uint4 column = right[(group * steps + step) * WARP];
#pragma unroll
      for (int strip = 0; strip < TILE / STRIP; strip++) {
        uint4 upper = rows[2 * strip], lower = rows[2 * strip + 1];
        multiply_add(sums[strip][group], upper.x, upper.y, lower.x, lower.y, column.x, column.y);
        multiply_add(sums[strip][group], upper.z, upper.w, lower.z, lower.w, column.z, column.w);
      }
    }
  }
}

// Bit 4g is set if any pair passes in row g of a strip's upper or lower half.
__device__ __forceinline__ unsigned passing_rows(const float (&sums)[GROUPS][4], int half, int first_row,
                                                 const Scratch& scratch, bool any_reverse) {
  int row = first_row + 8 * half + lane() / 4, first_column = 2 * (lane() % 4);
  auto most_above = [&](const float* by_column) {
    float most = -infinity();
#pragma unroll
    for (int at = 0; at < 2 * GROUPS; at++) {
      int group = at / 2, side = at % 2;
      most = fmaxf(most, sums[group][2 * half + side] - by_column[first_column + 8 * group + side]);
    }
    return most;
  };
  bool passes = most_above(scratch.node_base) >= scratch.query_need[row];
  if (any_reverse) passes |= most_above(scratch.node_need) >= scratch.query_base[row];
  unsigned lanes = __ballot_sync(ALL_LANES, passes);
  return (lanes | lanes >> 1 | lanes >> 2 | lanes >> 3) & 0x11111111u;
}

// Settles one query's pairs in a tile, likeliest first, tightening the bounds after each.
__device__ __forceinline__ void sift(Search& search, Scratch& scratch, const Margins& margins, int query,
                                     float query_norm, int first_node, const float* norms) {
  int row = query % TILE, itself = search.queries[query].itself - first_node;
  unsigned done = (itself == lane()) | (itself == lane() + WARP) << 1;
  for (;;) {
    float need = margins.need(query_norm, search.limit(query)), best = -infinity();
    int choice = NONE;
    for (int half = 0; half < 2; half++) {
      int column = lane() + half * WARP;
      float dot = scratch.dots[row % STRIP][column], score = dot - scratch.node_base[column];
      bool passes = score >= need || dot - scratch.node_need[column] >= scratch.query_base[row];
      if (passes && !(done >> half & 1) && score > best) best = score, choice = column;
    }
    if (!__any_sync(ALL_LANES, choice != NONE)) {
      if (lane() == 0) scratch.query_need[row] = need;
      return;
    }
    int winner = best_lane(widen(best)), node = first_node + __shfl_sync(ALL_LANES, choice, winner);
    search.settle(query, node, __shfl_sync(ALL_LANES, best, winner) < need);
    if (lane() == winner) {
      done |= 1 << choice / WARP;
      if (search.queries[query].reverse)
        scratch.node_need[choice] = margins.need(norms[node], latest(search.nodes[node].reach));
    }
  }
}

// A warp for each 64 queries and split. Both tables of sketches are padded to whole tiles. Node
// tiles are taken `stride` apart, which is coprime to their number, so that sorted rows do not
// bring a nearer neighbour with every tile.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, 2)
search_sketches(SEARCH_PARAMETERS, const unsigned short* sketches, const float* norms, int n_nodes,
                const unsigned short* query_sketches, const float* query_norms, int steps,
                double scale, int stride, bool any_reverse) {
  __shared__ Scratch scratches[WARPS];
  if (warp_in_grid() * TILE >= n_queries) return;
  Search search{SEARCH_ARGUMENTS};
  Scratch& scratch = scratches[threadIdx.x / WARP];
  Margins margins{scale, steps};
  int first_query = warp_in_grid() * TILE, n_tiles = (n_nodes + TILE - 1) / TILE;
  long long tile_size = (long long)GROUPS * steps * WARP;
  const uint4* left = (const uint4*)query_sketches + warp_in_grid() * tile_size + lane();

  for (int row = lane(); row < TILE; row += WARP) {
    int query = first_query + row;
    scratch.query_base[row] = scratch.query_need[row] = infinity();
    if (query >= n_queries) continue;
    search.open(query);
    scratch.query_need[row] = margins.need(query_norms[query], latest(queries[query].limit));
    if (queries[query].reverse) scratch.query_base[row] = margins.base(query_norms[query]);
  }

  for (int turn = blockIdx.y; turn < n_tiles; turn += gridDim.y) {
    int tile = (long long)turn * stride % n_tiles, first_node = tile * TILE;
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int column = lane() + half * WARP, node = first_node + column;
      float norm = norms[node];
      bool present = node < n_nodes && nodes[node].present;
      scratch.node_base[column] = present ? margins.base(norm) : (float)infinity();
      scratch.node_need[column] = margins.need(norm, present && any_reverse ? latest(nodes[node].reach) : -1);
    }
    Products sums = {};
    multiply_tiles(sums, left, (const uint4*)sketches + tile * tile_size + lane(), steps);
    __syncwarp();

#pragma unroll
    for (int strip = 0; strip < TILE / STRIP; strip++) {
      unsigned rows = passing_rows(sums[strip], 0, strip * STRIP, scratch, any_reverse);
      rows |= passing_rows(sums[strip], 1, strip * STRIP, scratch, any_reverse) << 1;
      if (rows == 0) continue;
#pragma unroll
      for (int at = 0; at < 4 * GROUPS; at++) {
        int row = lane() / 4 + at % 4 / 2 * 8, column = at / 4 * 8 + 2 * (lane() % 4) + at % 2;
        scratch.dots[row][column] = sums[strip][at / 4][at % 4];
      }
      __syncwarp();
      for (; rows; rows &= rows - 1) {
        int bit = __ffs(rows) - 1, query = first_query + strip * STRIP + bit / 4 + bit % 4 * 8;
        if (query < n_queries) sift(search, scratch, margins, query, query_norms[query], first_node, norms);
      }
      __syncwarp();
    }
    search.n_bounds += min(TILE, n_queries - first_query) * min(TILE, n_nodes - first_node);
  }

  __syncwarp();
  for (int query = first_query + lane(); query < min(first_query + TILE, n_queries); query += WARP)
    search.close(query);
  search.report();
}
