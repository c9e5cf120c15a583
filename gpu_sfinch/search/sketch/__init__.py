"""Search many columns through short integer vectors whose distances are lower bounds.

`basis` is the map and `trial` chooses one. `layout` is the data, `encode` applies the map and
keeps the arrays current, and `shorten` makes what the list of `stages` reads. `scan` decides who
meets whom, `meeting` filters the pairs with `products` and `highest`, and `index` builds one and
runs it.
"""
