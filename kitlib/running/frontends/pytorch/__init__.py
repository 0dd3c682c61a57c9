"""PyTorch's CPU tensors, standing in for those on a GPU."""
