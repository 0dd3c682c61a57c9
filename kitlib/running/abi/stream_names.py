"""The variable that a program makes a stream in, from its line of source."""

import re
from collections import defaultdict

from kitlib.running.abi.device_code import source_text
from kitlib.running.abi.transport.host_code import HostCode
from kitlib.running.places import Place, own_place

_CREATION = re.compile(r"\bcu(?:da)?StreamCreate\w*\s*\(\s*(?:&\s*\(?\s*((?:[\w.]|->|\[\d+\])+))?")


class StreamNames:
    def __init__(self, code: HostCode) -> None:
        self._code = code
        self._calls: dict[Place, list[int]] = defaultdict(list)
        """The return addresses of each line's calls as they were met, since a line table has no columns."""

    def variable_at(self, return_addresses: tuple[int, ...]) -> str | None:
        place = own_place(self._code.stack(return_addresses))
        if not place:
            return None
        calls = self._calls[place]
        call = next(address for address in return_addresses if self._code.stack((address,)))
        if call not in calls:
            calls.append(call)
        lines = (source_text(self._code.path_of(place.file)) or "").splitlines()
        variables = _CREATION.findall("".join(lines[place.line - 1 : place.line]))
        # An unrolled loop has several calls for one in the source.
        return variables[calls.index(call) % len(variables)] or None if variables else None
