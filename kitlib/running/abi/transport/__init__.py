"""How the calls of a checked program reach kitlib, and how kitlib reaches into the program."""
