"""The C interfaces through which programs reach CUDA, as thin tables of calls."""
