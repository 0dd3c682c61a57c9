"""Triton's kernels, compiled by Triton itself, launched through the Context."""
