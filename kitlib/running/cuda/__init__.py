"""The device that frontends see: its memory, modules and streams, and the Context that works them."""
