"""Short, readable names for kernels and files."""

import re
from functools import lru_cache

_LONGEST = 4000
_BRACKETS = re.compile(r"[<(\[{]|[>)\]}]|[^<>()\[\]{}]+")
# Anonymous namespaces, and the inline ones in which CUB and Thrust put their version and architecture.
_HIDDEN_SCOPES = re.compile(r"_GLOBAL__N|_INTERNAL_|(?:_V|CUB|THRUST)_\d{6}_\w")
_NUMBA = re.compile(r"\[abi:v\d|B\d+v\d+B\d|cudapy|_3clocals_3e|__main__")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """A function's qualified name, with no mangling, return type, template arguments or parameters."""
    name = name[:_LONGEST].strip()
    scopes = _mangled_scopes(name) if name.startswith("_Z") else _printed_scopes(name)
    scopes = [scope for scope in scopes if scope and not _HIDDEN_SCOPES.match(scope)]
    if scopes and _NUMBA.search(name):
        return re.sub(r"(?:\$|_24)\d+$" if "cudapy" in name else r"\$\d+$", "", scopes[-1])
    return "::".join(scopes) or name


def identifier(kernel: str | None) -> str:
    """The last part of a short name that could name a Python function: a functor goes by its class."""
    scopes = reversed((kernel or "").split("::"))
    return next((scope for scope in scopes if re.fullmatch(r"_?[A-Za-z]\w{0,99}", scope, re.ASCII)), "kernel")


def base_name(path: str) -> str:
    """The last part of a POSIX or Windows path."""
    return path.replace("\\", "/").rpartition("/")[2]


def _mangled_scopes(name: str) -> list[str]:
    # A full demangler rejects names that were cut short, and a crafted name makes its output grow exponentially.
    scopes = []
    rest = name.removeprefix("_Z").lstrip("NKL")
    while length := re.match(r"L?(\d{1,4})", rest):
        end = length.end() + int(length[1])
        scopes.append(rest[length.end() : end])
        rest = rest[end:] if name.startswith("_ZN") else ""
    return scopes


def _printed_scopes(name: str) -> list[str]:
    if not re.search(r"::|\w[<(\[]", name):
        return [name]
    outside = ""
    depth = 0
    for piece in _BRACKETS.findall(re.sub(r"operator ?\(\)", "operator", name)):
        if piece in "<([{":
            depth += 1
        elif piece in ">)]}":
            depth = max(depth - 1, 0)
        elif not depth:
            outside += piece
    words = [word for word in outside.split() if word not in ("const", "volatile", "&", "&&")]
    scopes = words[-1].lstrip("*&").split("::") if words else []
    return ["operator()" if scope == "operator" else scope for scope in scopes]
