"""Home folders and clusters' scratch folders in paths: whose they are, and what is left of a path without them."""

import re
from collections.abc import Collection
from typing import NamedTuple

_SLASH = r"[\\/]{1,2}"
_FOLDER = r"[\w.@$-]{1,60}"
_DRIVE = rf"(?:[A-Za-z]:|(?<=/[a-z])){_SLASH}"
_SPACE = r"(?:\\? |%20)"
_WORD = r"[\w.'-]{1,30}"
_SCRATCH = (
    r"(?:(?:/(?!home|[Uu]sers/)[\w.-]{1,30}){0,2}?/(?:\w?scratch\w{0,8}|nobackup\w{0,4}|user)"
    r"|/global/u\d|/(?:work\d?|u|fsx|raid|checkpoint))"
    r"(?:/(?:sd|gpfs|lustre))?"
)
HOME = re.compile(
    # On Windows, and through WSL or Git Bash, an account may be a full name.
    rf"{_DRIVE}(?i:Users|Documents and Settings){_SLASH}"
    rf"(?P<account>{_WORD}(?:{_SPACE}{_WORD}){{1,3}}(?=[\\/>])|{_WORD}(?:{_SPACE}[A-Z]{_WORD}){{1,2}}|{_FOLDER})"
    rf"|{_SLASH}Users{_SLASH}(?P<full_name>[A-Z]{_WORD}(?:{_SPACE}[A-Z]{_WORD}){{1,2}})(?=[\\/])"
    rf"|(?:(?:[A-Za-z]:)?{_SLASH}(?:home\d{{0,3}}|homes|[Uu]sers)|(?<![\w.~/-])(?P<scratch>{_SCRATCH})){_SLASH}"
    rf"(?P<folders>{_FOLDER}(?:/(?!home/|Users/){_FOLDER}){{0,4}})"
)
# Clusters keep homes in groups: by initial, by number, by role or by department.
_GROUP = re.compile(
    r"(?i)[a-z]|\d+|(?-i:[A-Z]{2,4})\d{3,5}|\w+[_-](?:lab|group|grp|dept)"
    r"|users|nfs\w*|ldap|staff|faculty|students?|(?:post|under|u)?grads?|phd|postdocs?|guests?|visitors?"
    r"|research|physics|phys|astro|astronomy|chem|chemistry|bio|biology|maths?|stats|eng|engineering|ece|eecs|cse|hpc"
)
# What people keep in their homes: hidden folders, files, and folders of the usual names.
_CONTENTS = re.compile(
    r"(?i)\..*|.*\.(?:cuh?|c|cc|cpp|h|hpp|py|ipynb|ptx|sh|so|out|log|txt|csv|json|xml|pickle)\.?"
    r"|src|bin|lib|lib64|include|opt|tmp|build|code|git|dev|data|logs?|runs?|apps?|tests?|tools|packages"
    r"|proj|projects?|repos?|repro|work|workspace|desktop|documents|downloads|library"
    r"|(?:\w+[_-])?v?envs?\d*|\w*(?:conda|forge)\d?|cuda[\d.-]*|pytorch|thrust|cub"
)

# What a scratch folder holds when it is not divided by user.
_SHARED = re.compile(
    r"(?i)(?:dataset|model|checkpoint|output|result|job|script|container|image)s?|cache|software|shared?|slurm.*"
)

_STOCK_ACCOUNTS = {"admin", "dev", "ec2-user", "jovyan", "nvidia", "runner", "ubuntu"}


class Home(NamedTuple):
    owner: str
    """Empty if the folder is nobody's."""
    doubtful: str
    """The next folder, if that may be the real owner, as in /home/GROUP/NAME with a group that is not known."""
    below: list[str]
    """The rest of the path, as far as it was matched."""


def home_of(found: re.Match[str], known_users: Collection[str]) -> Home:
    """What a match of HOME holds. `known_users`, in lower case, are certain to be no groups."""
    if not found["folders"]:
        return Home(re.sub(_SPACE, " ", found["account"] or found["full_name"]), "", [])
    owner, *below = found["folders"].split("/")
    if found["scratch"] and (_CONTENTS.fullmatch(owner) or _SHARED.fullmatch(owner)):
        return Home("", "", [])
    while below and not _CONTENTS.fullmatch(below[0]):
        if owner.lower() in known_users or owner in _STOCK_ACCOUNTS:
            break
        if not _GROUP.fullmatch(owner) and below[0].lower() not in known_users:
            return Home(owner, below[0], below[1:])
        owner, *below = below
    return Home(owner, "", below)
