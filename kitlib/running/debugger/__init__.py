"""Runs a launch again with a tracer, and tells what a thread did and where its values came from."""
