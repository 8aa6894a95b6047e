"""Masking secrets before anything is spooled or sent: by the name they go under, and by their look."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

MASK = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(r".*(?:password|passwd|passphrase|secrets?|credentials?|apikeys?)|authorization")
_SECRET_LAST_WORDS = frozenset({"auth", "cookie", "dsn", "webhook", "pwd", "authtoken", "accesstoken"})
# "key", "token" and "pass" have everyday meanings in training, so the words beside them decide.
_AMBIGUOUS_WORDS = frozenset({"key", "keys", "token", "pass", "pw", "pat"})
_OWNER = re.compile(
    r"""api|access|private|account|auth|signing|encryption|license|ssh|client|master|subscription|service|admin
    |db|database|mysql|postgres|pg|redis|mongo|smtp|ftp|proxy|registry|slack|github|gh|gitlab|aws|azure|gcp
    |hf|huggingface|wandb|comet|neptune|mlflow|kaggle|openai|anthropic|claude|gemini|google|mistral|cohere|groq
    |deepseek|together|openrouter""",
    re.VERBOSE,
)
_VOCABULARY = re.compile(
    r"""bos|eos|pad|unk|sep|cls|mask|eot|eod|stop|start|end|special|per|image|video|audio|think|placeholder
    |prefix|suffix|first|last|next""",
    re.VERBOSE,
)
_NOT_A_KEYS_OWNER = re.compile(
    r"cache|sort|primary|partition|idempotency|public|metric|reward|prompt|text|data"
)
_RANDOM_LOOKING = re.compile(r"(?=[^0-9]*[0-9])(?=[^A-Za-z]*[A-Za-z])[\w+=.-]*?[A-Za-z0-9]{16}[\w+=.-]*")
_LONGEST_KEY = 512

_SECRET_SHAPES = re.compile(
    r"""
      \b(?: hf_[A-Za-z0-9]{20,} | sk-[A-Za-z0-9_-]{20,} | gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,}
          | glpat-[\w-]{20,} | xox[abeprs]-[A-Za-z0-9-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35}
          | wandb_v1_\w{20,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+
          | sw_(?:[0-9a-f]{64}|(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])) )
    | -----BEGIN[A-Z ]{0,20}PRIVATE\ KEY-----[^-]*(?:-----END[A-Z ]{0,20}PRIVATE\ KEY-----)?
    """,
    re.VERBOSE,
)
# In each, the first group is kept and the rest of the match is the secret.
_SECRET_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(https?://)[^\s/?#\"']{1,1024}(?=@)",  # a token often stands where the user would
        r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)",
        r"([?&](?:amp;)?(?:[\w-]{0,20}signature|sig|key|hmac)=)[^\s&\"']+",
        r"(hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/)[^\s\"']+",
        r"(bearer )[\w.~+/=-]{8,}",
        r"(authorization[\"']?\s?[:=]\s?[a-z-]{1,20} )[^\s\"']+",
        r"(\bcookie: )[^\r\n\"']+",
        r"(\s(?:-u|--user)[ =][\"']?[^\s:]{1,256}:)(?!\d+\b)[^\s\"']+",  # curl's, but not Docker's uid:gid
    )
]
_NAME = r"[\w.-]{1,100}"
# What comes before a value, with its name as the first group.
_NAMINGS = [
    re.compile(pattern)
    for pattern in (
        rf"""(?<![\w.-])({_NAME})(?:["']?\s?=\s?|["']\s?:\s?|:\s)""",
        rf"""(?<![\w-])(--{_NAME})(?:[ \t]+|["'],\s?)(?!["']?--)""",
        rf"""\b(?i:name|key)["']?\s?[:=]\s?["']?({_NAME})["']?,?\s{{0,80}}["']?(?i:value)["']?\s?[:=]\s?""",
    )
]
_NAMED_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s&,;)}\]]+""")
_SHORTEST_ENVIRONMENT_SECRET = 8


def is_secret(name: str, value: object) -> bool:
    """Whether a setting holds a secret. `hub_token` does; `eos_token` and `max_tokens` do not."""
    if value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return False
    words = [word.lower() for word in _WORD.findall(name)]
    if any(_SECRET_WORD.fullmatch(word) for word in words):
        return True
    if not words:
        return False
    before, last = ["", *words][-2:]
    if last in ("pass", "pw") and _OWNER.fullmatch(before):
        return True
    if isinstance(value, int | float):
        return False
    if last == "token":
        return not any(map(_VOCABULARY.fullmatch, words[-3:-1]))
    if (last in _SECRET_LAST_WORDS and name not in ("PWD", "OLDPWD")) or (before, last) == ("webhook", "url"):
        return True
    if before in _AMBIGUOUS_WORDS:  # as in token_hf
        return bool(_OWNER.fullmatch(last)) or _looks_random(value)
    if last not in _AMBIGUOUS_WORDS or _NOT_A_KEYS_OWNER.fullmatch(before):
        return False
    is_variable = bool(before) and name.isupper()
    return is_variable or bool(_OWNER.fullmatch(before)) or _looks_random(value)


def _looks_random(value: object) -> bool:
    is_short_text = isinstance(value, str) and len(value) <= _LONGEST_KEY
    return is_short_text and bool(_RANDOM_LOOKING.fullmatch(str(value).strip("\"'")))


def mask_text(text: str) -> str:
    """Mask what looks like a secret, or is named as one."""
    text = _SECRET_SHAPES.sub(MASK, text)
    for place in _SECRET_PLACES:
        text = place.sub(rf"\1{MASK}", text)
    for naming in _NAMINGS:
        text = _mask_named(text, naming)
    return text


def mask_setting(name: str, value: Any, mask: Callable[[str], str] = mask_text) -> Any:
    """A setting's JSON value without its secrets, at any depth. `mask` is applied to each string."""
    if is_secret(name, value):
        return MASK
    if isinstance(value, dict):
        # As Kubernetes and cloud APIs list variables: {"name": "HF_TOKEN", "value": "..."}.
        label = next((item for key, item in value.items() if key.lower() in ("name", "key")), None)
        names = {key: label for key in value if key.lower() == "value" and isinstance(label, str)}
        return {key: mask_setting(names.get(key) or key, item, mask) for key, item in value.items()}
    if isinstance(value, list):
        flags = ["", *(item if _names_the_next(item, len(value)) else "" for item in value)]
        return [mask_setting(flag, item, mask) for flag, item in zip(flags, value, strict=False)]
    return mask(value) if isinstance(value, str) else value


def _names_the_next(item: object, length: int) -> bool:
    """A flag on a command line, or the first of a pair such as ("HF_TOKEN", "...")."""
    if not isinstance(item, str) or not re.fullmatch(_NAME, item):
        return False
    return item.startswith("--") or (length == 2 and not item.islower())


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


def _mask_named(text: str, naming: re.Pattern[str]) -> str:
    parts = []
    done = 0
    for name in naming.finditer(text):
        value = _NAMED_VALUE.match(text, name.end(), name.end() + _LONGEST_KEY)
        if name.start() >= done and value and is_secret(name[1], value[0]):
            # Only now to its end: doing that for every name would take quadratic time.
            value = _NAMED_VALUE.match(text, name.end()) or value
            parts += [text[done : value.start()], MASK]
            done = value.end()
    return "".join([*parts, text[done:]])
