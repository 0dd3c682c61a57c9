"""The pointer that an `index` past its axis gives. Native code is built from this file, so it imports nothing."""

# A marked pointer is MARK + (the check's number << CHECK_SHIFT). Views and fields add their offsets to that.
MARK_SHIFT = 60
MARK = 5 << MARK_SHIFT
CHECK_SHIFT = 42
MAX_CHECKS = 1 << 17
