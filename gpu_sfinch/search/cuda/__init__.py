"""The search on a CUDA device. CuPy is imported only when a card is opened.

- `source` reads the kernels, and `gpu.Gpu` launches them and moves arrays.
- `table.Table` is the device's copy of some nodes, and `queries.answer` one round trip to it.
- `spheres` and `sketches` are the two filters, for few columns and for many.
- `search.GpuSearch` puts those together; `check` compares it with the CPU.
"""
