"""Search many columns through short integer vectors whose distances are lower bounds.

`basis` is the map and `trial` chooses one. `layout` is the data, `encode` applies the map and
keeps the arrays current, `scan` is the search, `products` its inner loop, and `index` builds one
and runs it.
"""
