"""Compiled code: modules, their kernels and variables, and what they were compiled from."""
