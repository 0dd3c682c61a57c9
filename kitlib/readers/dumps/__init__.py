"""CUDA core dumps. A real one has tens of GB, so only its tables and the running kernels' code are read."""
