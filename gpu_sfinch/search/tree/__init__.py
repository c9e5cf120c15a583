"""A tree of bounded fan-out over a space, with boxes or with spheres as its bounds.

`layout` is the data, and `boxes` and `spheres` are the two geometries. `packing` decides which
nodes share a branch, and `upkeep` follows the changes. `walk` answers one query, and `leaf_walk` a
leaf of them at once. `index` builds a tree and runs it.
"""
