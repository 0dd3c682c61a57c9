"""cuBLAS. Its routines and their parameters are listed in compilers/cublas.py."""

from kitlib.running.abi.blas import handle_calls, routine_calls

__all__ = ["handle_calls", "routine_calls"]
