"""Learns who and where a log is from, out of the places in which a word can only be a user, a host or a serial."""

import os
import platform
import re
from collections.abc import Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from kitlib.sharing.homes import HOME, home_of

WORD_START = r"(?:(?<=\\[nrt])|(?<![\w.+-])(?!(?<=\\)[nrt]))"
"""Also in an escaped string, where the `n` of a line break is no part of the word after it."""

_NAME = r"[^\W_][\w.-]{0,62}"
_USER = rf"(?P<USER>{_NAME})"
_HOST = rf"(?P<HOST>{_NAME})"
_HOSTS = rf"(?P<HOSTS>(?:{_NAME}(?:\[[\d,-]{{1,200}}\][\w.-]{{0,60}})?,?){{1,200}}+)"
"""As Slurm lists them: `larch[01-03,07],pine`."""
_END = r"""(?=["',\s]|$)"""
_CLOCK = r"\d\d:\d\d:\d\d[\d.:+Z-]{0,14}"
_PROGRAM = r"[A-Za-z/][\w./@-]{0,60}(?:\[\d+\])?: "
_SOURCE_FILE = r"[\w.-]*\.(?:cuh?|c|cc|cpp|h|hpp|py|rs|go|jl):"

PROMPTS = [
    # Anywhere in a line: bash, scp, Git Bash, and a prompt that ends soon.
    rf"{WORD_START}{_USER}[@㉿]{_HOST}(?=:[~/ ]| [~/]| (?:MINGW|MSYS|UCRT|CLANG)| [~\w/.-]{{1,60}}[\]$%])",
    # At the start of a line, after any environment's name: zsh, fish and their themes.
    rf"^(?:\([^()\n]{{1,60}}\) ?)?[^\w\s]{{0,6}} ?{_USER}[@㉿](?!plt\b){_HOST}"
    r"(?=[^\n@=]{0,120}?[\])$%>#\u276f](?: |$)|[\])])",
    rf"\bssh (?:-\w+ )*{_USER}@{_HOST}",
]


def _field(key: str) -> str:
    """As in a listing, JSON or an environment; but not `host = array.copy()` or "copy to host: done"."""
    return rf"""(?i)(?:(?:^ {{0,20}}|["']|=== ){key}["']? {{0,60}}: {{0,30}}["']?|\b{key}(?:=| ?= ?["']))"""


_TELLING_PLACES = [
    *PROMPTS,
    # Git Bash shows a full name.
    r"^(?P<USER>[A-Z]\w+(?: [A-Z][\w'-]+){1,2})@\S+ (?:MINGW|MSYS|UCRT|CLANG)",
    # Other prompts: macOS's bash, tcsh's and zsh's own, and Starship.
    rf"^(?:\(\S{{1,60}}\) )?{_HOST}:\S{{1,80}} {_USER}\$(?: |$)",
    rf"^\[{_HOST}:[~/\w][^\]\n]{{0,120}}\] {_USER}[%$#>](?: |$)",
    rf"^(?=[a-z]){_HOST}% [\w./]",
    rf"^(?:# )?{_USER} (?:at|@|in \N{{GLOBE WITH MERIDIANS}}) {_HOST} in (?:~|[\w/.-]+(?: on | via |$))",
    # Fields and temporary folders.
    _field("(?:user_?(?:name)?|logname|slurm_job_user|sudo_user)") + _USER + _END,
    _field("(?:(?:local|remote) )?host") + _HOST + _END,
    rf"""(?i)(?<![a-z])(?:host|computer|node)[ _]?name["']? {{0,60}}(?:: {{0,30}}|=)["']?{_HOST}{_END}""",
    rf"\b(?:[Ll]ogged in as:? |UserId=){_USER}",
    rf"\b(?:pytest-of-|torchinductor_){_USER}",
    r"""(?i)(?:serial(?:[ _]number)?|\bpdi)["']? {0,60}[:=>] {0,30}["']?(?P<SERIAL>\d\w{5,40})""",
    # The kernel's log, syslog and uname.
    rf"{_CLOCK}(?: \d{{4}})?\]? {_HOST} (?:kernel|NVRM|[\w.-]{{1,40}}\[\d+\]):",
    rf"\b[A-Z][a-z]{{2}} [ \d]?\d {_CLOCK} {_HOST} {_PROGRAM}",
    rf"\dT\d\d:\d\d:[\d.]{{2,12}}[+-]\d\d:?\d\d (?![A-Z]+ ){_HOST} {_PROGRAM}",
    rf"\d\.\d{{6}}\]? {_HOST} (?:kernel|[\w.-]{{1,40}}\[\d+\]):",
    rf"{WORD_START}{_HOST} kernel: (?:\[ *\d|NVRM|nvidia)",
    rf"\bLinux {_HOST} \d+\.\d+\.\d",
    # Open MPI, UCX and MPICH.
    rf"^(?:\[\d+\.\d+\] )?\[(?=[A-Za-z])(?!{_SOURCE_FILE}){_HOST}:\d{{3,7}}(?: *:\d+)*\]",
    rf"^\[(?=[A-Za-z]){_HOST}\]\[\[\d+,\d+\],\d+\]",
    rf"(?:PID \d+|\],\d+\]|rank \d+) on (?:node|host) {_HOST}",
    rf"\[(?:prterun|mpirun|mpiexec)-{_HOST}-\d+@",
    rf"(?:\[(?:mpiexec|proxy[\d:]*)@|PID \d+ RUNNING AT ){_HOST}",
    # Slurm and NCCL.
    rf"\b(?:JOB|STEP) [\d._]{{1,30}} ON {_HOST} ",
    rf"\bsrun: error: {_HOSTS}: task",
    rf"(?i)(?:node_?list|\bBatchHost|SUBMIT_HOST)[\"']? ?[=:] ?[\"']?{_HOSTS}{_END}",
    rf"\b(?:salloc: Nodes|Node failure on|Task launch for \S+ failed on node) {_HOSTS}",
    rf"\bslurmstepd-{_HOST}:",
    rf"{WORD_START}{_HOST}:\d+:\d+ \[\d+\] .{{0,60}}NCCL",
    rf"\b(?:peer|to|from) {_HOST}<\d{{4,5}}>",
    # PyTorch's c10d and torchrun, and TensorFlow.
    rf"(?:\b(?:to|on|from) |addr=|remote=)\[(?:::ffff:)?{_HOST}\]:\d{{2,5}}\b",
    rf"\b(?:connect to|addresses of|listen on|server on) \({_HOST}, \d{{2,5}}\)",
    rf"\bThe node '{_HOST}_\d+_\d+'",
    rf"(?i)\b(?:master[_-]addr|rdzv[_-]endpoint)[\"']?(?: {{0,20}}: |=| (?=\S*\d))[\"']?{_HOST}(?=[:\"',\s]|$)",
    rf"\b(?:on this host \(|information for host: ){_HOST}",
    # pdsh and DeepSpeed put the host before each line. Without a number in it, only an error's start gives it away.
    r"^(?!0x)(?P<HOST>[a-z][a-z\d.-]{0,60}\d(?:\.[a-z][a-z\d.-]{1,60})?): ",
    r"^(?P<HOST>[a-z][a-z\d.-]{1,60}): (?:=========|Traceback \(most|[A-Z]\w+Error: )",
    rf"\bpdsh@{_HOST}:",
]
_MOST_HOSTS_IN_A_RANGE = 1024
_TELLING_COLUMNS = {"host name": "HOST", "serial": "SERIAL"}

# These say nothing about anyone, and removing them would garble paths, messages and the names of GPUs.
_COMMONPLACE = re.compile(
    r"(?i).{0,2}|\d{1,5}|root|user|admin|dev|test|main|host|node|local|localhost|ubuntu|runner|public|shared|default"
    r"|nvidia|torch|kernel|error|warn|warning|fatal|critical|notice|trace|info|debug|none|true|false|unknown|data|work|stdout|stderr|max|min|long"
    r"|gpu\d?|(?:cuda|python|pip|device|rank|worker|stream|thread|block|layer|conv|step|epoch|iter|loss|test)[\d.-]*"
    r"|(?:u?int|b?float|fp|bf|tf|sha|md|cc|arg|dim|sm)\d+"
    r"|tesla|titan|geforce|quadro|rtx|gtx|[abhklpv]\d{2,3}s?|g[bh]\d00"
)


class Identity(NamedTuple):
    name: str
    placeholder: str


class Identities(NamedTuple):
    telling: list[Identity]
    """The names to remove wherever they stand as a word."""
    certain_users: set[str]
    """In lower case, the users that a prompt, a field or the contents of a home has named."""


def identities_in(lines: str, texts: list[str]) -> Identities:
    """The names in `lines`, which need be in no order, in the tables of `texts`, and of this account and machine."""
    found = [Identity(os.environ.get("USER", ""), "USER"), Identity(Path.home().name, "USER")]
    found.append(Identity(platform.node(), "HOST"))
    for pattern in _TELLING_PLACES:
        for groups in {tuple(match.groupdict().items()) for match in re.finditer(pattern, lines, re.MULTILINE)}:
            found += [Identity(name.rstrip("."), placeholder) for placeholder, name in groups]
    for text in texts:
        found += _in_tables(text)
    users = {name.lower() for name, placeholder in found if placeholder == "USER"}
    homes = {match[0]: match for match in HOME.finditer(lines)}
    owned = [home_of(match, users) for match in homes.values()]
    found += [Identity(home.owner.rstrip("."), "USER") for home in owned]
    users |= {home.owner.lower() for home in owned if home.below and not home.doubtful}
    forms = {form for identity in set(found) for form in _forms(identity)}
    return Identities(sorted(form for form in forms if _is_telling(form.name)), users)


def _forms(identity: Identity) -> list[Identity]:
    """A host goes by its first label too, and a person by each part of a full name."""
    name, placeholder = identity
    if placeholder == "HOSTS":
        return [form for host in _hosts_in(name) for form in _forms(Identity(host, "HOST"))]
    parts = re.split(r"[ .]", name) if placeholder == "USER" else [name.partition(".")[0]]
    return [identity, *(Identity(part, placeholder) for part in parts)]


def _hosts_in(listed: str) -> Iterator[str]:
    """Each item of Slurm's list as it is written, and the hosts that it stands for."""
    for item in re.finditer(r"([\w.-]+)(?:\[([\d,-]+)\]([\w.-]*))?", listed):
        yield item[0]
        for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", item[2] or ""):
            for number in range(int(first), int(last or first) + 1)[:_MOST_HOSTS_IN_A_RANGE]:
                yield f"{item[1]}{number:0{len(first)}}{item[3]}"


def _is_telling(name: str) -> bool:
    return bool(re.fullmatch(r"[\w .@$',\[\]-]+", name)) and not _COMMONPLACE.fullmatch(name)


def _in_tables(text: str) -> Iterator[Identity]:
    """ncu's CSV has a column of hosts, and nvidia-smi's may have one of serials."""
    lines = iter(text.split("\n"))
    for header in lines:
        if "," in header and re.search(r'"Host Name"|\bserial\b', header):
            table = chain([header], takewhile(lambda line: "," in line, lines))
            rows = (line.replace('"', "").split(",") for line in table)
            placeholders = [_TELLING_COLUMNS.get(cell.strip().lower()) for cell in next(rows)]
            for row in rows:
                for cell, placeholder in zip(row, placeholders, strict=False):
                    if placeholder:
                        yield Identity(cell.strip(), placeholder)
