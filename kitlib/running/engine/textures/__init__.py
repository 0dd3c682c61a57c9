"""Textures and surfaces: the instructions that use them, and the arithmetic of a texture unit."""
