"""Translates a kernel's PTX into machine code for the host."""
