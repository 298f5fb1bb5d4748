"""Users' functions as C functions that kernels can call."""
