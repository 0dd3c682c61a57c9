"""An mbarrier's word.

From the low bits: the arrivals still awaited, the arrivals in each phase, the phase, and the bytes still awaited, which
may be fewer than none.
"""

COUNT_BITS = 20
COUNT = (1 << COUNT_BITS) - 1
PHASE_SHIFT = 2 * COUNT_BITS
BYTES_SHIFT = PHASE_SHIFT + 1
