"""The CPU engine, which runs and checks PTX."""
