"""Where the pickles of 0.1.0 look for `RowError`."""

from gpu_sfinch.core.errors import RowError as RowError
