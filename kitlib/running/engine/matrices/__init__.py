"""Tensor cores: the instructions with which a warp loads, moves and multiplies matrices."""
