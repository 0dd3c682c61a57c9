"""Device, pinned and managed memory: its buffers, and the calls that allocate, copy and free it."""
