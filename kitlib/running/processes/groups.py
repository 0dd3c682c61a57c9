"""Child processes that cannot outlive this one."""

import subprocess
import weakref
from collections.abc import Sequence
from typing import Any


class ProcessGroup:
    """A command and all that it starts.

    The group's leader is a shell that waits on a pipe from this process, and then kills the group. So the group ends
    even if this process is killed outright, and a Ctrl-C meant for this process does not reach it.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        leader = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0)
        self.process: subprocess.Popen[Any] = subprocess.Popen(command, process_group=leader.pid, **options)
        self.kill = weakref.finalize(self, _kill, leader, self.process)


def _kill(leader: "subprocess.Popen[bytes]", process: "subprocess.Popen[bytes]") -> None:
    leader.communicate(b"\n")
    process.wait()
