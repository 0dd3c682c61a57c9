"""Frames in, frames out: what went wrong, and why. Views read it all from `analyse(case)`."""

from kitlib.analysis.analysed import Analysis, analyse
from kitlib.analysis.answers import diagnose, next_steps, problems, status
from kitlib.analysis.comparison import compare

__all__ = ["Analysis", "analyse", "compare", "diagnose", "next_steps", "problems", "status"]
