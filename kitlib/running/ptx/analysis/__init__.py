"""What can be told of a kernel from its PTX alone."""
