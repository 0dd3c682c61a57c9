"""Whole CUDA C++ programs: a library in the program stands in for the CUDA runtime, and asks kitlib."""
