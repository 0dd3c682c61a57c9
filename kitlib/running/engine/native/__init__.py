"""Compiles Python to machine code, once, and loads it from the cache."""
