"""Making any string storable: valid Unicode, no NUL, and within the server's limits."""

import hashlib
import re

from stepwatch import limits

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]


def clean_name(name: str) -> str:
    """A long name is cut and ends in a hash, so that two of them stay apart."""
    name = _UNSTORABLE.sub("\ufffd", name)
    if len(name) <= limits.MAX_NAME_LENGTH:
        return name
    return f"{name[: limits.MAX_NAME_LENGTH - 9]}~{digest(name, 8)}"


def clean_text(text: str) -> str:
    """A long text loses its middle: a traceback says most at its two ends."""
    text = _UNSTORABLE.sub("\ufffd", text)
    if len(text) <= limits.MAX_TEXT_LENGTH:
        return text
    half = limits.MAX_TEXT_LENGTH // 2 - 5
    return f"{text[:half]}\n[...]\n{text[-half:]}"


def clean_run_id(wanted: str) -> str:
    """The id itself if it is valid, or else a valid one that is the same every time."""
    if re.fullmatch(limits.RUN_ID_PATTERN, wanted):
        return wanted
    slug = re.sub(r"[^A-Za-z0-9._-]+", "-", wanted).strip("._-")[:100]
    return f"{slug or 'run'}-{digest(wanted, 8)}"
