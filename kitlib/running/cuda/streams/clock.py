"""The device's time. Only work makes it pass, so a slow or busy host changes no answer."""

# About what the engine takes, so that a program that repeats its work for a second ends in about a second.
_CALL_NANOSECONDS = 10_000
_LAUNCH_NANOSECONDS = 500_000
_THREAD_NANOSECONDS = 20
_BYTES_A_NANOSECOND = 4


class VirtualClock:
    def __init__(self) -> None:
        self.nanoseconds = 0

    def tick(self, moved_bytes: int = 0) -> int:
        """For anything but a launch. Gives the time."""
        self.nanoseconds += _CALL_NANOSECONDS + moved_bytes // _BYTES_A_NANOSECOND
        return self.nanoseconds

    def run(self, threads: int) -> None:
        self.nanoseconds += _LAUNCH_NANOSECONDS + threads * _THREAD_NANOSECONDS

    @staticmethod
    def milliseconds(start: int, stop: int) -> float:
        return (stop - start) / 1e6
