"""Cuts a recording from a core dump, and holds its replay against what the dump shows."""
