// The tensor-core filter. A warp tests its products in registers, queues the few pairs that pass,
// and settles them some dozens at a time: no product reaches device memory.
//
// A pair passes for one of its ends if  dot - base(other end) >= need(this end),  which is
// |a - b|^2 <= bound^2 rearranged. docs/gpu.md proves that no neighbour fails it.
#include "search.cuh"
#include "tiles.cuh"

constexpr int OWN_ROWS = 2 * STRIPS, OWN_COLUMNS = 2 * GROUPS;  // of a lane's products
constexpr int DUE = 24, FULL = 64;  // queued pairs, at which the block settles, or one warp alone
constexpr int LANES_A_PAIR = 8;

// An infinite base or need lets nothing pass.
struct __align__(8) Bounds {
  float base, need;
};

struct Margins {
  double scale;
  int steps;

  // Half a squared norm, less this end's share of the error in a dot product.
  __device__ float base(float norm) const {
    return norm * (0.5f - (steps * STEP + 8) * (0.5f / (1 << 22)));
  }

  __device__ float need(float norm, double squared_distance) const {
    if (squared_distance < 0) return infinity();
    double range = fmin(sqrt(squared_distance) * scale, 1e6);  // no two sketches are that far apart
    double bound = (range + sqrt(widen(norm)) / 1024) * (1 + 1.0 / 512) + 3;
    return widen(base(norm)) - bound * bound / 2;
  }

  __device__ Bounds bounds(float norm, bool is_sought, double squared_distance) const {
    return {is_sought ? base(norm) : (float)infinity(), need(norm, squared_distance)};
  }
};

// The nodes' or the queries' side of a search. Each array is padded to whole tiles.
struct Side {
  const float* norms;
  Bounds* bounds;
  const int* rows;  // if the sketches were gathered: the place of each in those arrays, or NONE

  __device__ float2 gathered_bounds(int at) const {
    float none = infinity();
    return rows[at] == NONE ? float2{none, none} : __ldcg((const float2*)bounds + rows[at]);
  }

  template <bool IS_GATHERED> __device__ float4 lanes_bounds(int first) const {
    if (!IS_GATHERED) return __ldcg((const float4*)(bounds + first) + lane());
    float2 one = gathered_bounds(first + 2 * lane()), other = gathered_bounds(first + 2 * lane() + 1);
    return {one.x, one.y, other.x, other.y};
  }
};

// In a mutual search query i is node i, and both sides are the same arrays.
#define SKETCH_PARAMETERS                                                                      \
  const unsigned short* sketches, const float* norms, Bounds* bounds, int n_nodes,             \
  const unsigned short* query_sketches, const float* query_norms, Bounds* query_bounds,        \
  int steps, double scale, bool any_reverse, bool is_mutual

// A block for each tile of the longer side.
extern "C" __global__ void set_bounds(const Node* nodes, const Query* queries, int n_queries, SKETCH_PARAMETERS) {
  Margins margins{scale, steps};
  int first = blockIdx.x * TILE, at = first + threadIdx.x;
  if (first < n_nodes && !is_mutual) {
    bool present = at < n_nodes && nodes[at].present;
    bounds[at] = margins.bounds(norms[at], present, present && any_reverse ? nodes[at].reach : -1);
  }
  if (first < n_queries) {
    bool asks = at < n_queries;
    query_bounds[at] = margins.bounds(query_norms[at], asks && queries[at].reverse, asks ? queries[at].limit : -1);
  }
}

struct Pair {
  int query;
  unsigned node : 31, only_for_reverse : 1;
};

// One warp's shared memory.
struct __align__(16) Scratch {
  Bounds rows[QUARTER], columns[QUARTER];
  Pair queue[FULL + OWN_ROWS * WARP];
  int n_queued;
};

// One warp's part in the filter.
template <bool IS_GATHERED> struct Sieve {
  Search search;
  Side nodes, queries;
  Margins margins;
  bool any_reverse, is_mutual;
  Scratch& scratch;
  int first_query, first_node;
  float4 row_bounds, column_bounds;  // a lane's two of each, on their way to the scratch

  __device__ static int row_of(int own) { return 8 * own + lane() / 4; }
  __device__ static int column_of(int own) { return 8 * (own / 2) + 2 * (lane() % 4) + own % 2; }
  __device__ static float dot(const Products& sums, int row, int column) {
    return sums[row / 2][column / 2][2 * (row % 2) + column % 2];
  }

  __device__ void load_bounds() {
    row_bounds = queries.lanes_bounds<IS_GATHERED>(first_query);
    column_bounds = nodes.lanes_bounds<IS_GATHERED>(first_node);
  }

  __device__ void share_bounds() {
    __syncwarp();
    ((float4*)scratch.rows)[lane()] = row_bounds;
    ((float4*)scratch.columns)[lane()] = column_bounds;
    __syncwarp();
  }

  // A bit for each of the lane's rows in which some pair passes.
  __device__ __forceinline__ unsigned passing_rows(const Products& sums) const {
    Bounds columns[OWN_COLUMNS];
#pragma unroll
    for (int column = 0; column < OWN_COLUMNS; column++) columns[column] = scratch.columns[column_of(column)];
    auto passing = [&](float Bounds::*of_column, float Bounds::*of_row) {
      unsigned rows = 0;
#pragma unroll
      for (int row = 0; row < OWN_ROWS; row++) {
        float most = dot(sums, row, 0) - columns[0].*of_column;
#pragma unroll
        for (int column = 1; column < OWN_COLUMNS; column++)
          most = fmaxf(most, dot(sums, row, column) - columns[column].*of_column);
        rows |= (most >= scratch.rows[row_of(row)].*of_row) << row;
      }
      return rows;
    };
    unsigned rows = passing(&Bounds::base, &Bounds::need);
    return any_reverse ? rows | passing(&Bounds::need, &Bounds::base) : rows;
  }

  __device__ __forceinline__ int likeliest(const Products& sums, int row, unsigned columns) const {
    float best = -infinity();
    int choice = 0;
#pragma unroll
    for (int column = 0; column < OWN_COLUMNS; column++) {
      float score = dot(sums, row, column) - scratch.columns[column_of(column)].base;
      if (columns >> column & 1 && score > best) best = score, choice = column;
    }
    return choice;
  }

  // Queues the likeliest pair that is not `done` in each of the lane's `rows`. Returns those rows
  // that have more, which may fail once these are settled.
  __device__ __forceinline__ unsigned queue_best(const Products& sums, unsigned rows, unsigned (&done)[OWN_ROWS]) {
#pragma unroll
    for (int row = 0; row < OWN_ROWS; row++) {
      if (!(rows >> row & 1)) continue;
      Bounds own = scratch.rows[row_of(row)];
      unsigned forward = 0, reverse = 0;
#pragma unroll
      for (int column = 0; column < OWN_COLUMNS; column++) {
        Bounds other = scratch.columns[column_of(column)];
        if (dot(sums, row, column) - other.base >= own.need) forward |= 1 << column;
        if (dot(sums, row, column) - other.need >= own.base) reverse |= 1 << column;
      }
      unsigned passing = (forward | reverse) & ~done[row];
      int choice = __ffs(passing) - 1;
      if (__popc(passing) < 2) rows ^= 1 << row;
      else choice = likeliest(sums, row, passing);
      if (!passing) continue;
      done[row] |= 1 << choice;
      Pair pair{first_query + row_of(row), unsigned(first_node + column_of(choice)), ~forward >> choice & 1};
      scratch.queue[atomicAdd(&scratch.n_queued, 1)] = pair;
    }
    __syncwarp();
    return rows;
  }

  // Two lanes may write at once, and then either value is safe.
  __device__ void tighten(const Side& side, int at, const double& squared_distance) const {
    *(volatile float*)&side.bounds[at].need = margins.need(side.norms[at], latest(squared_distance));
  }

  // Each lane gets the distance of its own pair, if it is among the first `count`.
  __device__ __forceinline__ double measure(int row, int node, int count) const {
    constexpr int AT_ONCE = WARP / LANES_A_PAIR;
    search.query_points.prefetch(row);
    search.points.prefetch(node);
    double own = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
      int owner = first + lane() / LANES_A_PAIR;
      int its_row = __shfl_sync(ALL_LANES, row, owner), its_node = __shfl_sync(ALL_LANES, node, owner);
      double apart = distance<LANES_A_PAIR>(search.query_points, its_row, search.points, its_node);
      apart = __shfl_sync(ALL_LANES, apart, lane() % AT_ONCE * LANES_A_PAIR);
      if (lane() >= first) own = apart;
    }
    return own;
  }

  __device__ __forceinline__ void settle(int n_queued) {
#pragma unroll 1
    for (int first = 0; first < n_queued; first += WARP) {
      int count = min(WARP, n_queued - first);
      Pair pair = scratch.queue[first + min(lane(), count - 1)];
      if (IS_GATHERED) pair.query = queries.rows[pair.query], pair.node = nodes.rows[pair.node];
      int query = pair.query, node = pair.node;
      bool is_real = lane() < count && node != search.queries[query].itself;
      double apart = measure(search.queries[query].row, node, count);
      int n_real = __popc(__ballot_sync(ALL_LANES, is_real));
      int n_reverse = __popc(__ballot_sync(ALL_LANES, is_real && pair.only_for_reverse && !is_mutual));
      search.count(FOR_NEIGHBOR, n_real - n_reverse);
      search.count(FOR_REVERSE, n_reverse);
      // Most pairs serve one end only. That end goes first, so that the lanes work together.
      if (is_mutual && apart > latest(search.queries[query].limit)) query = pair.node, node = pair.query;
#pragma unroll 1
      for (int end = 0; is_real && end <= is_mutual; end++) {
        int asker = end ? node : query;
        if (search.rank(asker, end ? query : node, apart)) tighten(queries, asker, search.queries[asker].limit);
      }
      if (is_real && !is_mutual && search.offer_back(query, node, apart))
        tighten(nodes, node, search.nodes[node].reach);
      __syncwarp();
    }
    if (lane() == 0) scratch.n_queued = 0;
    __syncwarp();
  }

  // Returns how many pairs are left in the queue.
  __device__ __forceinline__ int sift(const Products& sums, unsigned rows, bool must_settle) {
    unsigned done[OWN_ROWS] = {};
    for (;;) {
      rows = queue_best(sums, rows, done);
      int n_queued = scratch.n_queued;
      __syncwarp();
      bool has_more = __any_sync(ALL_LANES, rows);
      if (!has_more && !must_settle && n_queued < FULL) return n_queued;
      settle(n_queued);
      if (!has_more) return 0;
      load_bounds();
      share_bounds();
    }
  }

  // By the block: meet its tile of queries with so many tiles of the tour. Each side ends where given.
  __device__ __forceinline__ void sweep(Pipeline& pipeline, Tour tour, int n_turns, int queries_end, int nodes_end) {
    first_query = blockIdx.x * TILE + first_row_of_warp();
    if (lane() == 0) scratch.n_queued = 0;
    for (int n_left = n_turns, n_queued = 0; n_left > 0; n_left--, tour.advance()) {
      first_node = tour.tile * TILE + first_column_of_warp();
      bool is_idle = first_query >= queries_end || first_node >= nodes_end;  // all its bounds are infinite
      load_bounds();
      Products sums = {};
      bool must_settle = pipeline.multiply(sums, is_idle, n_queued >= DUE) | n_left == 1;
      share_bounds();
      unsigned rows = passing_rows(sums);
      if (__any_sync(ALL_LANES, rows) || must_settle) n_queued = sift(sums, rows, must_settle);
    }
    await_copies<0>();
  }
};

// A block for each tile of queries and share of the turns. On turn t it meets node tile t * stride,
// counted from its own if the search is mutual.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, 2)
search_sketches(SEARCH_PARAMETERS, SKETCH_PARAMETERS, int first_turn, int n_turns, int stride, bool keeps_queries) {
  extern __shared__ uint4 staged[];
  __shared__ Scratch scratches[TILE_THREADS / WARP];
  Sieve<false> sieve{{SEARCH_ARGUMENTS}, {norms, bounds}, {query_norms, query_bounds}, {scale, steps},
                     any_reverse, is_mutual, scratches[threadIdx.x / WARP]};
  int n_tiles = (n_nodes + TILE - 1) / TILE;
  int start = (long long)n_turns * blockIdx.y / gridDim.y, stop = n_turns * (blockIdx.y + 1LL) / gridDim.y;
  int first_tile = ((long long)(first_turn + start) * stride + (is_mutual ? blockIdx.x : 0)) % n_tiles;
  Tour tour{first_tile, stride, n_tiles};
  Pipeline pipeline(query_sketches, sketches, steps, staged, keeps_queries, tour);
  sieve.sweep(pipeline, tour, stop - start, n_queries, n_nodes);
}

// Up to a tile of one cell's visitors, and that cell's nodes among the gathered ones.
struct Party {
  int first, count, first_node, n_nodes;
};

// A block for each party, whose sketches it copies into one tile.
extern "C" __global__ void gather_sketches(const unsigned short* sketches, int steps, const int* by_position,
                                           const int* visitors, const Party* parties,
                                           unsigned short* gathered, int* rows) {
  Party party = parties[blockIdx.x];
  int own = threadIdx.x, to = blockIdx.x * TILE + own;
  int row = rows[to] = own < party.count ? by_position[visitors[party.first + own]] : NONE;
  for (int column = 0; column < steps * STEP; column += 8)
    *(uint4*)(gathered + place(to, column, steps)) = *(const uint4*)(sketches + place(max(row, 0), column, steps));
}

// A mutual search in which each block meets one party with its cell.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, 2)
visit_cells(SEARCH_PARAMETERS, SKETCH_PARAMETERS, const Party* parties,
            const unsigned short* cells, const int* cell_rows, int n_tiles,
            const unsigned short* visitors, const int* visitor_rows, bool keeps_queries) {
  extern __shared__ uint4 staged[];
  __shared__ Scratch scratches[TILE_THREADS / WARP];
  Sieve<true> sieve{{SEARCH_ARGUMENTS}, {norms, bounds, cell_rows}, {norms, bounds, visitor_rows}, {scale, steps},
                    true, true, scratches[threadIdx.x / WARP]};
  Party party = parties[blockIdx.x];
  Tour tour{party.first_node / TILE, 1, n_tiles};
  Pipeline pipeline(visitors, cells, steps, staged, keeps_queries, tour);
  int n_turns = (party.n_nodes + TILE - 1) / TILE;
  sieve.sweep(pipeline, tour, n_turns, blockIdx.x * TILE + party.count, party.first_node + party.n_nodes);
}
