"""The records of a running launch, and the native functions on them that checks, races and the scheduler all use."""
