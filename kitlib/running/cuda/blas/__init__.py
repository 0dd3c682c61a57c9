"""cuBLAS, computed with NumPy. Each operand is checked as a kernel's accesses to it would be."""
