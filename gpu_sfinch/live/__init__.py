"""What a stream keeps besides its levels.

`ledger` has keys and times, and `history` the steady groups as last given. `graph` and what it
imports (`neighbors`, `steady`, `review`, `bursts`) are loaded only once groups are asked for.
"""
