"""The way of a load, a store or an atomic through the checks and the race detector, in native code."""
