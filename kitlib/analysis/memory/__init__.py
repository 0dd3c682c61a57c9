"""Device memory: what was alive at any moment, what it was for, and what another allocator setting would have done."""
