"""Neighbour searches, all behind one interface.

`knn.nearest_neighbors` is the way in for a table that will not change. It asks a *source*: the
exact search, the `approximate` one, another tool (`external`), or Dask (`scale.distributed`). A
stream keeps a `dispatch.Search` for each level. Both stand on `space.Space`, which describes the
protocol::

    knn ----> few                        one call, for a small table
     |
    dispatch --+--> cpu --+--> plain     no index, for a handful of nodes
               |          +--> tree      boxes or spheres, for few columns
               |          +--> sketch    short integer vectors, for many
               |          +--> cells     first bounds, in a large batch
               +--> cuda                 the same on a GPU

An index only ever discards candidates. `metric.distance` decides. `tuning` has the thresholds.
"""
