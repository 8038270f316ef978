"""What the Numba kernels stand on: compiling and caching, vectors, pointers and threads."""
