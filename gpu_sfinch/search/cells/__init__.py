"""Find most neighbours quickly: each node visits its nearest few k-means cells.

`codes` turns points into bytes, `routing` makes cells of those, and `visits` searches them.
The exact search starts from the bounds that this gives; `approximate` stops here.
For that, `planning` says how many visits are needed, and `joins` finds what long lists still lack.
Cells are chosen in integers and searched exactly, so the result is the same on every machine.
"""
