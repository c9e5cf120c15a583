"""The thresholds that choose between searches. They change speed, and never a result.

Each group names the suite of ``python -m bench`` that shows its effect. Sizes that an array's
layout or a proof depends on are beside their code.
"""

# Which index. `sweep` times "auto" against every fixed search.
PLAIN_NODES = 8  # in a stream, an index repays its upkeep above this
PLAIN_WORK = 1 << 20  # nodes squared times columns; a single search repays an index above this
TREE_WIDTH = 4  # up to here boxes beat sketches, whatever the data
BULK_TREE_WIDTH, BULK_NODES = 6, 250_000  # and up to here, in a batch or on a level this large
SMALL_TREE_WIDTH, SMALL_VALUES = 16, 8000  # or up to here, on a level of so few numbers
CROWD = 16  # so many nodes that a sketch cannot tell from a query's neighbour call for a tree

# Small tables, which need no index. `interfaces` times them.
FEW_WORK = 1 << 30  # points squared times columns; an index repays its building above this
FEW_VALUES = 1 << 20

# Which sketches. `sweep`, and the batch fits of `headline`.
FEWEST_TO_FIT = 2048  # nodes; fewer never repay fitting axes, even in a stream
FEWEST_TO_PROJECT = 512  # with axes that are already there
FEWEST_TO_PROBE = 4096  # for their real neighbour distances, before the widths are fixed
PROBES, TRIAL_ROWS, FITTED_ROWS = 64, 1024, 2048
UNPROJECTED_PENALTY = 1.1  # boxes prune better along principal axes, which the cycles leave out
GUESSED_SHARE = 0.8  # of the distance to the nearest row of the sample, for an unknown neighbour
UNCLIPPED_SHARE = 0.9  # of the rows, whose brief sketches are only rounded
REACH_WEIGHT = 2.0  # of a neighbour distance against a coordinate, in the order of the tiles
SEEDED_NODES, SEEDED_WIDTH, SEEDED_VALUES = 150_000, 32, 4e7  # a batch this large starts from
SEED_CELLS = 4  # the bounds that so many cells give
NEAR_MISSES, NEAR_DIMENSIONS = 2, 10  # for each neighbour, over the share kept to this power
RARE_SHARE = 1 / 512  # of the nodes; the sample would show more near misses than this
NEAR_SHARE = 0.1  # of the squared distance to the sample's nearest row; a tighter limit has fewer
USUAL_QUANTILE = 0.97  # of neighbour distances; a query looks within that first

# Which stages, in products of two bytes for each pair. The exact fits of `large`.
STAGE_OVERHEAD = 12  # of one, beyond its width
STAGE_STEP = 48  # at most, from one to the next
LATER_COST = 8  # the first is made as long as leaves this much to the others
LATER_SHARE = 0.5  # or this share of what the next would add to it
LONE_ALLOWANCE = 5  # times as much for a query on its own, whose first stage waits for memory

# When to rebuild. `streams` shows the slowest inserts.
INCUMBENT_SHARE = 0.8  # of its cycles, so that the sketches in use win a close contest
STALE = 1.1  # times the variance that the leading axes missed when they were new
REBUILDS_OF_WEAR = 4  # rebuilding adds at most one part in this to the time spent on survivors

# When an update is worth the other cores. The single inserts of `headline`.
INLINE_QUERIES, INLINE_CYCLES = 16, 1 << 19  # of a sketch index
INLINE_WORK = 1 << 11  # of a tree: queries times columns

# Joining a graph's parts. `geodesic` and `neighbors`.
SMALL_PART = 1000  # points; those of a larger part would wade through too many of their own
FEW_ASKERS = 1000  # points of their own part that askers wade through, for each point in all
BLOB_GAP, CROWDED_BLOBS = 0.4, 0.1  # of the way between two centres; the share that may have less
SMALLEST_BLOB = 32  # points, on average
BLOB_PAIRS = 16  # for each point, so that their tables take no more memory than the graph
SMALL_SHARE = 0.1  # of the points; with fewer in small parts, those are cheaper to search for
FEW_TO_JOIN = 512  # points that are cheaper to compare directly than to index

# When "auto" looks for a card, in multiply-adds of a brute-force search. A race then decides.
NOTABLE_WORK = 1e9  # smaller searches do not count
START_WORK = 1e12  # for each core: about two seconds
RACE_ROWS, RACE_WIDTH, RACE_SECONDS = 1000, 128, 0.05  # of the first lap; the last takes so long

# On a card. `gpu`.
LAUNCH_SECONDS, LAUNCH_GROWTH = 0.05, 8  # a launch aims at, growing so many times at most
FIRST_STEPS = 512  # of the tensor cores, for each block in a search's first launch
SPHERE_WIDTH = 6  # up to here spheres prune well, whatever the data
PROJECTION_WORK = 5e13  # below this, full-width products cost less than finding axes
