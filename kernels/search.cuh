// What both filters do with a pair that they cannot rule out: measure it, and keep what matters.
//
// Any warp may settle a pair of any query, whose ranking it locks to do so. Bounds are read with no
// lock. They only fall, so a stale one costs time and never a neighbour.
#include "common.cuh"

struct Node {
  long long key;  // ties go to the lowest
  double reach;   // the squared distance within which it wants reverse offers; negative for none
  int slot;       // the host's name for it
  int present;
};

struct Query {
  double limit;  // its k-th neighbour is no farther than this, squared
  int slot;
  int row;       // among the query points
  int itself;    // among the nodes, if it is one
  int reverse;   // whether nodes that it is nearest to must be told
  int lock;
};

struct Rank {
  double distance;
  int node, is_filled;
};

struct Offer {
  double distance;
  int asker, candidate;
};

enum Tally { OFFERS, FOR_NEIGHBOR, FOR_REVERSE, BOUNDS };

#define SEARCH_PARAMETERS                                                                    \
  const void* values, int format, const double* divisors, int width, Node* nodes,            \
  const void* query_values, int query_format, const double* query_divisors, int query_width, \
  Query* queries, int n_queries, int k, Rank* ranks, unsigned long long* tally,              \
  Offer* offers, long long capacity

#define SEARCH_ARGUMENTS                                                                         \
  {values, format, divisors, width}, {query_values, query_format, query_divisors, query_width}, \
  nodes, queries, n_queries, k, ranks, tally, offers, capacity

// Doubles that are not negative are ordered as their bits are. Returns the earlier value.
__device__ inline double lower_to(double* bound, double value) {
  return __longlong_as_double(atomicMin((long long*)bound, __double_as_longlong(value)));
}

__device__ inline double latest(const double& bound) { return *(const volatile double*)&bound; }

// One warp's view of a search.
struct Search {
  Points points, query_points;
  Node* nodes;
  Query* queries;
  int n_queries, k;
  Rank* ranks;  // (queries, k), nearest first
  unsigned long long* tally;
  Offer* offers;
  long long capacity;

  // By the warp, which must agree on the value while other warps lower it.
  __device__ double limit(int query) const {
    return __shfl_sync(ALL_LANES, latest(queries[query].limit), 0);
  }

  // By the warp, with the same number in every lane.
  __device__ void count(Tally what, unsigned long long number) const {
    if (lane() == 0 && number) atomicAdd(tally + what, number);
  }

  __device__ bool precedes(int node, double apart, const Rank& rival) const {
    if (!rival.is_filled) return true;
    return apart != rival.distance ? apart < rival.distance : nodes[node].key < nodes[rival.node].key;
  }

  // A node that is ranked already stays where it is.
  __device__ void insert(int query, int node, double apart) const {
    Rank* best = ranks + (long long)query * k;
    int place = 0;
    for (int end = k; place < end;) {
      int middle = (place + end) / 2;
      if (precedes(node, apart, best[middle])) end = middle;
      else place = middle + 1;
    }
    if (place == k || (place > 0 && best[place - 1].node == node)) return;
    Rank moved{apart, node, true};
    for (; place < k && moved.is_filled; place++) {
      Rank next = best[place];
      best[place] = moved;
      moved = next;
    }
    if (best[k - 1].is_filled) lower_to(&queries[query].limit, best[k - 1].distance);
  }

  // By any lanes, each with a pair. Returns whether the query's limit may have fallen.
  __device__ bool rank(int query, int node, double apart) const {
    bool is_done = false;
    while (!is_done && apart <= latest(queries[query].limit)) {
      if (atomicCAS(&queries[query].lock, 0, 1) == 0) {
        __threadfence();
        insert(query, node, apart);
        __threadfence();
        atomicExch(&queries[query].lock, 0);
        is_done = true;
      }
    }
    return is_done;
  }

  // As `rank`, for the node's reach. At most once for a pair. What does not fit is counted as well,
  // so that the host can search again with enough room.
  __device__ bool offer_back(int query, int node, double apart) const {
    if (!queries[query].reverse || apart > latest(nodes[node].reach)) return false;
    if (k == 1 && apart > lower_to(&nodes[node].reach, apart)) return false;
    long long at = atomicAdd(tally + OFFERS, 1ull);
    if (at < capacity) offers[at] = {apart, nodes[node].slot, queries[query].slot};
    return k == 1;
  }
};
