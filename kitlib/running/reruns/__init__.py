"""Runs a launch again from its kept inputs, where one run cannot give the verdict."""
