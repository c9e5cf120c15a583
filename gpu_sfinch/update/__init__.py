"""The one update behind an insert, a removal and a load.

`engine` applies a set of added, moved and removed nodes to a level and hands the resulting set to
the level above. For each level: `links` asks the search and rewires the first-neighbour graph,
`components` repairs the clusters where it changed, `centroids` moves their sums, and `lineage`
passes on their ids. `rows` is the way in at the bottom, and `level` holds the data.
"""
