"""The words that the charts of a history share."""

import pandas as pd

from kitlib.analysis.memory.history import History
from kitlib.analysis.memory.roles import ROLES
from kitlib.units import format_bytes
from kitlib.views.charts.call_sites import REST
from kitlib.views.figure import Figure, nothing


def when(history: History, position: int) -> str:
    """As "at the peak"."""
    if any(failure.position == position for failure in history.failures) or (history.ran_out and not len(history)):
        return "at the failure"
    if not len(history):
        return f"on GPU {history.device}"
    if position == history.position("peak"):
        return "at the peak"
    return "at the end" if position == len(history) - 1 else f"at event {history.events['sequence'].iloc[position]:,}"


def largest_share(held: pd.Series) -> str:
    """As ", nearly all of it from step (train.py:20)", if the site or role that holds most is known."""
    known = held.drop([REST, "other"], errors="ignore")
    if not known.any():
        return ""
    if known.max() == held.sum():
        share = "all"
    elif known.max() > 0.99 * held.sum():
        share = "nearly all"
    else:
        share = format_bytes(known.max())
    return f", {share} of it {'' if known.idxmax() in ROLES else 'from '}{known.idxmax()}"


def damaged(history: History) -> Figure:
    return nothing(f"GPU {history.device}'s history cannot be drawn", f"{str(history.damage).capitalize()}.")
