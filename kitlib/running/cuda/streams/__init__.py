"""Streams, events and graphs: the order that they give to work, and the races that are left."""
