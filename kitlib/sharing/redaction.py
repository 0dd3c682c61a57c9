"""Takes user names, home paths, hosts, addresses and GPU serials out of evidence that is to be shared.

Some details are told by their shape. A name is learnt first, and then removed wherever it stands as a word.
"""

import ipaddress
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

from kitlib.case import Case
from kitlib.case.schema import FRAMES, conform
from kitlib.errors import KitlibWarning
from kitlib.readers import paste
from kitlib.sharing.homes import HOME, home_of
from kitlib.sharing.identities import PROMPTS, WORD_START, Identity, identities_in
from kitlib.units import plural

_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_SHAPES = [
    (r"(?<=://)(?!(?:[\w-]+\.)?(?:nvidia\.com|pytorch\.org|blender\.org)/)[^\s/\"'<>]{1,300}", "HOST"),
    (WORD_START + r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,6}\.[A-Za-z]{2,24}\b", "EMAIL"),
    (rf"(?<![\w.])(?<!==)(?<!ersion )(?<!ersion: )(?:{_OCTET}\.){{3}}{_OCTET}(?!\.?\w)", "IP"),
    (rf"(?<=\\[nrt])(?:{_OCTET}\.){{3}}{_OCTET}(?!\.?\w)", "IP"),
    (rf"\bip(?:-{_OCTET}){{4}}\b", "HOST"),
    (r"\b(GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", r"\1-UUID"),
    (r"(?i)(?<![\w:])(?:[0-9a-f]{2}:){5}[0-9a-f]{2}(?![\w:])", "MAC"),
]
_IPV6 = re.compile(r"(?i)(?<![\w:])(?:[23][0-9a-f]{3}|f[cde][0-9a-f]\d|fd[0-9a-f]{2})(?::[0-9a-f]{0,4}){2,7}(?![\w:])")
_WORD = re.compile(r"[^\W_]+")
# A word may follow an escape that ends in a letter: \n in a string, or %2F in a URL.
_WORDS_AFTER_ESCAPES = re.compile(r"(?:(?<=\\[nrt])|(?<=%2[0Ff]))[^\W_]+")
_DOMAIN_AFTER_HOST = re.compile(r"(?<=HOST)(?:\.[a-z][\w-]*){2,6}(?<!\.log)(?<!\.txt)(?<!\.out)(?<!\.gz)\b")
_LINK = re.compile(r"(https?://[^\s<>\"')\]]+)")
_PUBLIC_DOMAIN = re.compile(r"(?i)(?:[a-z\d-]+\.)+[a-z]{2,24}")
_PRIVATE_LABELS = {"corp", "internal", "intranet", "intra", "lan", "local", "localdomain", "home", "private"}
_VOCABULARY = {
    "format",
    "sha256",
    "error_name",
    "compute_capability",
    "pci_bus_id",
    "tool_version",
    "reason",
    "checks",
    "framework",
    "settings",
    "architectures",
    "allocator",
}
_MOST_NAMES_TOLD = 12


@dataclass(frozen=True)
class Redacted:
    """A case and its notes, ready to be written."""

    case: Case
    notes: str = ""
    removed: tuple[Identity, ...] | None = None
    """None if the case was not redacted."""
    dropped_recordings: int = 0

    def tell_what_was_removed(self) -> None:
        """Warn the caller of `save` or `report`, who can then see whether a name is missing from the list."""
        if self.dropped_recordings:
            launches = plural(self.dropped_recordings, "launch")
            message = f"Redaction dropped the recorded code and data of {launches}, so the result cannot be replayed."
            warnings.warn(message, KitlibWarning, stacklevel=3)
        if self.removed is None:
            return
        listed = [f"{name} ({placeholder.lower()})" for name, placeholder in self.removed[:_MOST_NAMES_TOLD]]
        if len(self.removed) > len(listed):
            listed.append(f"and {len(self.removed) - len(listed):,} more")
        message = f"Redaction removed these names: {', '.join(listed)}. Read the result for any others."
        if not listed:
            message = (
                "Redaction removed no name of a user or a host. Read the result for any that it did not recognise."
            )
        warnings.warn(message, KitlibWarning, stacklevel=3)


def redact(case: Case, notes: str = "") -> Redacted:
    """Take personal details out of every frame and text, and out of the notes. Lines keep their numbers."""
    frames = {name: frame.copy(deep=False) for name, frame in case.frames.items()}
    frames["chains"] = conform("chains")  # its values are the user's data
    columns = [
        (frames[name], column)
        for name, frame in FRAMES.items()
        for column, (dtype, _) in frame.columns.items()
        if dtype == "string" and column not in _VOCABULARY
    ]
    values = [value for frame, column in columns for value in frame[column].dropna().unique()]
    texts = _unwrapped_texts(case)
    redactor = _Redactor([*texts.values(), _LINK.sub(_private_link, notes)], values)

    cleaned = redactor.clean_all(values)
    for frame, column in columns:
        frame[column] = frame[column].map(cleaned).astype(frame[column].dtype)
    cleaned = redactor.clean_all(texts.values())
    texts = {source_id: cleaned[text] for source_id, text in texts.items()}
    notes = redactor.clean_notes(notes)
    return Redacted(
        replace(case, **frames, texts=texts, recordings={}, inputs={}), notes, redactor.removed, len(case.recordings)
    )


def _unwrapped_texts(case: Case) -> dict[int, str]:
    """A name that a console cut in two can only be seen whole. Source files are never taken for wrapped."""
    code = set(case.sources.source_id[case.sources.format == "source"])
    return {source_id: text if source_id in code else paste.unwrap(text) for source_id, text in case.texts.items()}


def _private_link(found: re.Match[str]) -> str:
    """Nothing is learnt from a public link, where /users/NAME is no home folder."""
    return "" if _public_domain(found[0]) else found[0]


def _public_domain(link: str) -> str:
    """The link's domain, in lower case, unless it has a login, a port, an address or a private network's label."""
    domain = re.split("[/?#]", link.partition("://")[2])[0].rstrip(".,;:").lower()
    is_public = _PUBLIC_DOMAIN.fullmatch(domain) and _PRIVATE_LABELS.isdisjoint(domain.split("."))
    return domain if is_public else ""


def _distinct_lines(texts: Iterable[str]) -> list[str]:
    """Logs repeat themselves, so each line is looked at once."""
    return list(dict.fromkeys(chain.from_iterable(text.split("\n") for text in texts)))


class _Redactor:
    """Learns names from whole texts and from the values of frames, and then cleans any of them."""

    def __init__(self, texts: list[str], values: list[str]) -> None:
        # The readers' view uncovers what a prefix hides, and the prefixes themselves hold hosts.
        as_read = [paste.as_read(text) for text in texts]
        lines = paste.decolour("\n".join(_distinct_lines([*texts, *as_read, *values])))
        self._identities = identities_in(lines, as_read)
        self._removed: set[Identity] = set()
        self._doubtful_folders: dict[str, str] = {}
        self._by_name = {identity.name.lower(): identity for identity in self._identities.telling}
        self._lengths_by_first_word: dict[str, set[int]] = {}
        for name in self._by_name:
            if first := _WORD.match(name):
                self._lengths_by_first_word.setdefault(first[0], set()).add(len(name))

    @property
    def removed(self) -> tuple[Identity, ...]:
        """Users first, since a long list is cut short."""
        return tuple(sorted(self._removed, key=lambda found: (found.placeholder != "USER", found.name)))

    def clean_all(self, texts: Iterable[str]) -> dict[str, str]:
        """Each text, and what it becomes. A line that loses something loses its colour codes too."""
        texts = list(texts)
        lines = _distinct_lines(texts)
        plain = paste.decolour("\n".join(lines))
        versions = zip(lines, plain.split("\n"), self._clean(plain).split("\n"), strict=bool(lines))
        cleaned = {line: line if after == before else after for line, before, after in versions}
        return {text: "\n".join(cleaned[line] for line in text.split("\n")) for text in texts}

    def clean_notes(self, notes: str) -> str:
        """The author put each link there to be followed, so it stays unless it leads into the reporter's network."""
        hosts = [name.lower() for name, placeholder in self._identities.telling if placeholder == "HOST"]
        networks = {host.partition(".")[2] for host in hosts if host.count(".") > 1}

        def stays(piece: str) -> bool:
            domain = _public_domain(piece) if _LINK.fullmatch(piece) else ""
            is_theirs = domain.partition(".")[0] in hosts or any(f".{domain}".endswith(f".{n}") for n in networks)
            return bool(domain) and not is_theirs

        return "".join(piece if stays(piece) else self.clean_all([piece])[piece] for piece in _LINK.split(notes))

    def _clean(self, text: str) -> str:
        text = HOME.sub(self._without_home, text)
        for prompt in PROMPTS:
            text = re.sub(prompt, self._without_prompt, text, flags=re.MULTILINE)
        for pattern, placeholder in _SHAPES:
            text = re.sub(pattern, placeholder, text)
        text = _IPV6.sub(_without_ipv6, text)
        for words in (_WORDS_AFTER_ESCAPES, _WORD):
            text = self._without_names(text, words)
        return _DOMAIN_AFTER_HOST.sub("", text)

    def _without_home(self, found: re.Match[str]) -> str:
        owner, doubtful, below = home_of(found, self._identities.certain_users)
        if not owner:
            return found[0]
        self._note_removal(owner.rstrip("."))
        if doubtful:
            # Numbered, so that two files stay two files.
            next_name = f"DIR{len(self._doubtful_folders) + 1}"
            below = [self._doubtful_folders.setdefault(doubtful, next_name), *below]
        return "/".join([f"{found['scratch']}/USER" if found["scratch"] else "~", *below])

    def _without_prompt(self, found: re.Match[str]) -> str:
        self._note_removal(found["USER"])
        self._note_removal(found["HOST"])
        return found.string[found.start() : found.start("USER")] + "USER@HOST"

    def _without_names(self, text: str, words: re.Pattern[str]) -> str:
        """Each word is looked up, since one pattern of all names would be slow on the log of a thousand hosts."""
        pieces = []
        done = 0
        for word in words.finditer(text):
            lengths = self._lengths_by_first_word.get(word[0].lower())
            if not lengths or word.start() < done:
                continue
            for end in sorted((word.start() + length for length in lengths), reverse=True):
                identity = self._by_name.get(text[word.start() : end].lower())
                if identity and not text[end : end + 1].isalnum():
                    self._removed.add(identity)
                    pieces += [text[done : word.start()], identity.placeholder]
                    done = end
                    break
        return "".join([*pieces, text[done:]])

    def _note_removal(self, name: str) -> None:
        if name.lower() in self._by_name:
            self._removed.add(self._by_name[name.lower()])


def _without_ipv6(found: re.Match[str]) -> str:
    try:
        ipaddress.IPv6Address(found[0])
    except ValueError:
        return found[0]
    return "IP"
