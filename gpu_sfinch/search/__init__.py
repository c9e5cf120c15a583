"""Exact neighbour searches, all behind one interface.

`space.Space` is the interface: nodes, the queries among them, and `offer`, through which a search
hands in its answers. `dispatch.Search` answers a space's queries on the CPU or the GPU.

On the CPU, `cpu.CpuSearch` keeps one index for a space and replaces it when it wears out:

- `plain`: no index, for a handful of nodes.
- `tree` with `boxes`: a kd-packed tree, for few columns.
- `tree` with `spheres`: the hierarchy's own clusters as nested hyperspheres.
- `sketch` and `scan`: short integer vectors whose distances are lower bounds, for many columns.

`cuda` is the same interface on a GPU. `first_neighbors` is the way in for a table that will not
change; `few` answers a small one with no space, and `external` ranks another tool's candidates.

An index only ever discards candidates. `metric.distance` decides.
"""
