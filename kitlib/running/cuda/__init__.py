"""The device that frontends see: its memory, modules and streams, and the Driver that works them."""
