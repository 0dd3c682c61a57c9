"""Tables and look-ups: error codes, Xids, GPUs' limits, languages' words, and what names and paths say."""
