// The hypersphere filter. An inner sphere bounds up to 32 nodes, and an outer one up to 32 inner
// ones, so a warp tests all of a sphere's members at once and a ballot compacts the survivors.
#include "search.cuh"

constexpr int WARPS = 4;
// Far more than the relative error, and the underflow, of any distance here. See docs/gpu.md.
constexpr double SLACK = 1e-9, TINY = 1e-150;

struct Radii {
  double points;  // holds the nodes; negative if there are none
  double balls;   // holds the ball of each node's reach; negative if none has one
};

__device__ inline bool within(double squared, double radius) {
  double loose = radius * (1 + SLACK) + TINY;
  return radius >= 0 && squared <= loose * loose;
}

__device__ inline Radii radii_of(const Node& node) {
  double reach = latest(node.reach);
  if (!node.present) return {-1, -1};
  return {0, reach < 0 ? -1 : sqrt(reach)};
}

// Centres each listed sphere on its members and shrinks it onto them, a warp a sphere.
// `centers` is (width, n_spheres), so that neighbouring spheres are read together.
extern "C" __global__ void fit_spheres(const void* values, int format, const double* divisors,
                                       int width, const Node* nodes, const int* members,
                                       double* centers, Radii* radii, int n_spheres,
                                       const int* listed, int count, bool are_outer) {
  if (warp_in_grid() >= count) return;
  Points points{values, format, divisors, width};
  long long sphere = listed[warp_in_grid()];
  int member = members[sphere * WARP + lane()];
  Radii own = member == NONE ? Radii{-1, -1} : are_outer ? radii[member] : radii_of(nodes[member]);
  bool counts = own.points >= 0;
  int n_members = max(1, __popc(__ballot_sync(ALL_LANES, counts)));

  double squared = 0;
  for (int column = 0; column < width; column++) {
    double* row = centers + (long long)column * n_spheres;
    double at = !counts ? 0 : are_outer ? row[member] : points.coordinate(member, column);
    double center = warp_sum(at) / n_members;
    if (lane() == 0) row[sphere] = center;
    squared += (at - center) * (at - center);
  }
  double apart = sqrt(squared);
  Radii fitted{warp_max(counts ? apart + own.points : -1),
               warp_max(own.balls >= 0 ? apart + own.balls : -1)};
  if (lane() == 0) radii[sphere] = fitted;
}

// One lane's sphere or node, as seen from the query.
struct Item {
  int index;
  double squared;
  Radii radii;
};

struct Walk {
  Search& search;
  const int* members;
  const double* centers;
  const Radii* radii;
  int n_spheres, query;
  const double* first_columns;  // of the query
  double range;                 // the square root of the query's limit
  unsigned long long n_for_neighbor = 0, n_for_reverse = 0, n_bounds = 0;

  __device__ double query_at(int column) const {
    return column < WARP ? first_columns[column]
                         : search.query_points.coordinate(search.queries[query].row, column);
  }

  __device__ Item look_at(int index, bool is_node) {
    if (is_node && index == search.queries[query].itself) index = NONE;
    Item item{index, 0, {-1, -1}};
    if (index != NONE) item.radii = is_node ? radii_of(search.nodes[index]) : radii[index];
    bool exists = item.radii.points >= 0;
    for (int column = 0; exists && column < search.points.width; column++) {
      double gap = query_at(column) - (is_node ? search.points.coordinate(index, column)
                                               : centers[(long long)column * n_spheres + index]);
      item.squared += gap * gap;
    }
    n_bounds += __popc(__ballot_sync(ALL_LANES, exists));
    return item;
  }

  __device__ Item look_inside(int sphere, bool is_inner) {
    return look_at(members[(long long)sphere * WARP + lane()], is_inner);
  }

  __device__ bool may_hold_neighbor(const Item& item) const {
    return item.radii.points >= 0 && within(item.squared, item.radii.points + range);
  }

  // Strikes off and returns the warp's nearest item that the present bounds keep, or NONE.
  __device__ int take(Item& item, bool& only_for_reverse) const {
    bool is_near = may_hold_neighbor(item);
    bool survives = is_near || (search.queries[query].reverse && within(item.squared, item.radii.balls));
    if (!__any_sync(ALL_LANES, survives)) return NONE;
    int winner = best_lane(survives ? -item.squared : -infinity());
    if (lane() == winner) item.radii = {-1, -1};
    only_for_reverse = !__shfl_sync(ALL_LANES, (int)is_near, winner);
    return __shfl_sync(ALL_LANES, item.index, winner);
  }

  __device__ void settle(int node, bool only_for_reverse) {
    double apart = distance<WARP>(search.query_points, search.queries[query].row, search.points, node);
    n_for_reverse += only_for_reverse;
    n_for_neighbor += !only_for_reverse;
    if (lane() == 0) {
      search.rank(query, node, apart);
      search.offer_back(query, node, apart);
    }
    __syncwarp();
    range = sqrt(search.limit(query));
  }

  __device__ void visit(int outer) {
    bool only_for_reverse;
    Item inners = look_inside(outer, false);
    for (int inner; (inner = take(inners, only_for_reverse)) != NONE;) {
      Item nodes = look_inside(inner, true);
      for (int node; (node = take(nodes, only_for_reverse)) != NONE;) settle(node, only_for_reverse);
    }
  }
};

// A warp for each query from `start` to `stop`, and split. The outer spheres are `n_outer` from
// `first_outer` on.
extern "C" __global__ void __launch_bounds__(WARPS * WARP, 3)
search_spheres(SEARCH_PARAMETERS, const int* members, const double* centers, const Radii* radii,
               int n_spheres, int first_outer, int n_outer, int start, int stop) {
  __shared__ double first_columns[WARPS][WARP];
  if (start + warp_in_grid() >= stop) return;
  Search search{SEARCH_ARGUMENTS};
  int query = start + warp_in_grid(), splits = gridDim.y;
  double* mine = first_columns[threadIdx.x / WARP];
  if (lane() < width) mine[lane()] = search.query_points.coordinate(queries[query].row, lane());
  __syncwarp();
  Walk walk{search, members, centers, radii, n_spheres, query, mine, sqrt(search.limit(query))};

  // The nearest outer sphere goes first, because its nodes give the bound that prunes the rest.
  Item nearest{NONE, infinity(), {-1, -1}};
  for (int first = blockIdx.y; first < n_outer; first += splits * WARP) {
    int outer = first + lane() * splits;
    Item item = walk.look_at(outer < n_outer ? first_outer + outer : NONE, false);
    if (item.radii.points >= 0 && item.squared < nearest.squared) nearest = item;
  }
  int seed = __shfl_sync(ALL_LANES, nearest.index, best_lane(-nearest.squared));
  if (seed != NONE) walk.visit(seed);

  for (int first = blockIdx.y; first < n_outer; first += splits * WARP) {
    int outer = first + lane() * splits;
    bool is_new = outer < n_outer && first_outer + outer != seed, only_for_reverse;
    Item outers = walk.look_at(is_new ? first_outer + outer : NONE, false);
    while ((outer = walk.take(outers, only_for_reverse)) != NONE) walk.visit(outer);
  }
  search.count(FOR_NEIGHBOR, walk.n_for_neighbor);
  search.count(FOR_REVERSE, walk.n_for_reverse);
  search.count(BOUNDS, walk.n_bounds);
}
