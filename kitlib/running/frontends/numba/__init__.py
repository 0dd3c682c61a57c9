"""Numba CUDA, on kitlib's Context."""
