"""Masking secrets before anything is spooled or sent: by the name they go under, and by their look."""

import os
import re
import shlex
from collections.abc import Iterable

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(r".*(?:password|passwd|passphrase|secrets?|credentials?|apikeys?)|authorization")
_SECRET_LAST_WORDS = frozenset({"auth", "cookie", "dsn", "webhook", "pwd", "authtoken", "accesstoken"})
_KEY_OWNERS = frozenset(
    {
        "api",
        "access",
        "private",
        "account",
        "auth",
        "signing",
        "encryption",
        "license",
        "ssh",
        "client",
        "master",
    }
    | {"wandb", "openai", "anthropic", "hf", "aws", "comet", "subscription", "service"}
)
# In language models most things called a token are words of the vocabulary.
_VOCABULARY_WORDS = frozenset(
    {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "eot", "eod", "stop", "start", "end", "special", "per"}
    | {"image", "video", "audio", "think", "placeholder", "prefix", "suffix", "first", "last", "next"}
)

_SECRET_SHAPES = re.compile(
    r"""
      \b(?: hf_[A-Za-z0-9]{20,} | sk-[A-Za-z0-9_-]{20,} | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,}
          | glpat-[\w-]{20,} | xox[abeprs]-[A-Za-z0-9-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35}
          | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+ | sw_(?:[0-9a-f]{64}|(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])) )
    | (?<=hooks\.slack\.com/)\S+
    | (?<=[Bb]earer\ )[\w.~+/=-]{8,}
    | -----BEGIN[A-Z ]{0,20}PRIVATE\ KEY-----[^-]*(?:-----END[A-Z ]{0,20}PRIVATE\ KEY-----)?
    """,
    re.VERBOSE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)")
_ASSIGNED_NAME = re.compile(r"""(?<![\w.-])([\w.-]{1,100})(?:["']?\s?=\s?|["']\s?:\s?|:\s)""")
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s&,;)}\]]+""")
_SHORTEST_ENVIRONMENT_SECRET = 8


def is_secret(name: str, value: object) -> bool:
    """Whether a setting holds a secret. `hub_token` does; `eos_token` and `max_tokens` do not."""
    if value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    if any(_SECRET_WORD.fullmatch(word) for word in words):
        return True
    if not words or isinstance(value, int | float):
        return False
    *rest, last = words
    if last == "token":
        return _VOCABULARY_WORDS.isdisjoint(rest[-2:])
    if last in ("key", "keys"):
        return not _KEY_OWNERS.isdisjoint(rest[-1:])
    return (last in _SECRET_LAST_WORDS and name not in ("PWD", "OLDPWD")) or words[-2:] == ["webhook", "url"]


def mask_text(text: str) -> str:
    """Mask what looks like a secret, or is named as one."""
    return _mask_assignments(_URL_PASSWORD.sub(rf"\1{MASK}", _SECRET_SHAPES.sub(MASK, text)))


class Masker:
    """Also knows the secrets of this process's environment, under whatever name they turn up."""

    def __init__(self, *secrets: str | None) -> None:
        known = {value for name, value in os.environ.items() if is_secret(name, value)} | set(secrets)
        long_enough = [value for value in known if value and len(value) >= _SHORTEST_ENVIRONMENT_SECRET]
        self._known = sorted(long_enough, key=len, reverse=True)

    def text(self, text: str) -> str:
        return mask_text(self.known(text))

    def known(self, text: str) -> str:
        """Only this process's own secrets: for a model's output, which may look like anything."""
        for secret in self._known:
            text = text.replace(secret, MASK)
        return text

    def command(self, arguments: Iterable[str]) -> str:
        """A command line, with `--api-key X`, `--api-key=X` and `api.key=X` masked."""
        masked = []
        flag = ""
        for argument in arguments:
            name, assigns, value = argument.partition("=")
            if flag and not argument.startswith("--") and is_secret(flag, argument):
                masked.append(MASK)
            elif assigns and " " not in name and "://" not in name and is_secret(name, value):
                masked.append(f"{name}={MASK}")
            else:
                masked.append(shlex.quote(self.text(argument)))
            flag = argument if argument.startswith("-") and not assigns else ""
        return " ".join(masked)


def _mask_assignments(text: str) -> str:
    """Mask the value of `token=...`, `"password": "..."` and the like, in a URL, a repr or JSON."""
    parts = []
    done = 0
    for name in _ASSIGNED_NAME.finditer(text):
        value = _ASSIGNED_VALUE.match(text, name.end())
        if name.start() >= done and value and is_secret(name[1], value[0]):
            parts += [text[done : value.start()], MASK]
            done = value.end()
    return "".join([*parts, text[done:]])
