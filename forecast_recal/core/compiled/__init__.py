"""All that depends on Numba's inner workings: how kernels are compiled and cached, and their vector type."""
