"""The race detector, in native code."""
