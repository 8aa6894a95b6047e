"""Numbers, times and dictionaries, as programs print them."""

import ast
import json
import math
import re
import warnings
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from stepwatch.limits import MAX_TIME

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"

_MISSING = frozenset({"", "-", "--", "n/a", "#n/a", "na", "<na>", "none", "null"})
# The typographic minus, and the full-width forms of East Asian keyboards.
_TO_ASCII = {ord("\N{MINUS SIGN}"): ord("-"), **{code + 0xFEE0: code for code in range(0x21, 0x7F)}}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_DRESSED_NUMBER = re.compile(
    rf"""[\w.]{{1,40}}\(\[?({NUMBER})\]?(?:,\s*(?:shape|device|dtype|grad_fn|requires_grad)=.*)?\)
       | \[\s*({NUMBER})\s*\]
       | ({NUMBER})\s*%""",
    re.IGNORECASE | re.VERBOSE,
)
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))?\s?(?:(Z|UTC)|([-+]\d\d):?(\d\d))?")
_EARLIEST_TIME = 1e9  # the year 2001; anything smaller is a duration
_MAX_NUMBER_LENGTH = 400
_MAX_LITERAL_LENGTH = 1 << 20

_decode_strict_json = msgspec.json.Decoder().decode


def number_of(text: str) -> float | None:
    """The number in `0.5`, `nan`, `50%`, `[0.5]`, `tensor(0.5)` and the like. Long integers stay exact."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    try:
        number = float(text)
    except ValueError:
        text = text.strip() if text.isascii() else text.strip().translate(_TO_ASCII)
        if dressed := _DRESSED_NUMBER.fullmatch(text):
            text = dressed[dressed.lastindex or 0]
        try:
            number = float(text)
        except ValueError:
            return _BOOLEANS.get(text.lower())
    if "_" in text:  # float() reads the folder name 20240131_120000 as a number
        return None
    return int(text) if 2.0**53 <= abs(number) <= 2.0**63 and text.strip(" +-").isdecimal() else number


def float_of(value: object) -> float | None:
    """The number in a value from JSON or from a printed dictionary."""
    if type(value) is float:
        return value
    number = number_of(str(value)) if isinstance(value, str | int) else None
    return None if number is None else float(number)


def is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING


def step_of(value: object) -> int | None:
    """The value as a step, if it is a whole number that fits 64 bits."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, int) and -(2**63) <= value < 2**63 else None


def time_of(value: float | str, earliest: float = _EARLIEST_TIME) -> float | None:
    """Unix seconds, from seconds, milliseconds or ISO 8601. A time without a zone is local."""
    if isinstance(value, str):
        if not (match := _ISO_TIME.fullmatch(value.strip())):
            return None
        moment, fraction, utc, hours, minutes = match.groups()
        zone = "+00:00" if utc else f"{hours}:{minutes}" if hours else ""
        try:
            value = datetime.fromisoformat(moment + zone).timestamp() + float(f"0.{fraction or 0}")
        except (ValueError, OverflowError, OSError):
            return None
    elif 1e12 <= value < 1e13:
        value /= 1000
    return float(value) if earliest <= value < MAX_TIME else None


@lru_cache(maxsize=1 << 16)
def plain_name(name: str) -> str:
    """A column's name without case, spaces and punctuation, to compare it with well-known names."""
    return re.sub(r"[\W_]", "", name).casefold()


def parse_json(text: str) -> Any:
    """JSON, with the bare NaN and Infinity that Python writes. Raises ValueError."""
    try:
        try:
            return _decode_strict_json(text)
        except msgspec.DecodeError:
            return json.loads(text, strict=False)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_dict(text: str) -> dict[str, Any] | None:
    """A dictionary as Python prints it, or as JSON. Nothing is evaluated."""
    try:
        value = parse_json(text if '"' in text else text.replace("'", '"'))
    except ValueError:
        value = _parse_python(text)
    return value if isinstance(value, dict) else None


def _parse_python(text: str) -> Any:
    if len(text) > _MAX_LITERAL_LENGTH:
        return None
    # Neither `<Policy at 0x7f>` nor a tensor's `grad_fn=<MeanBackward0>` is valid Python.
    without_objects = re.sub(r"(?<=[ =\[(])<[A-Za-z][^<>\n]{0,200}>", "None", text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _literal(ast.parse(without_objects.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.Name(id="nan" | "inf" as word):
            return float(word)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -inner if isinstance(inner := _literal(operand), int | float) else None
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(k)): _literal(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Call(args=[inner]):  # tensor(0.5, device=...), np.float32(0.5), array([0.5])
            return _literal(inner)
    return None


def setting_of(text: str) -> Any:
    """A printed setting, with its type back: `0.99`, `True`, `None` or text."""
    text = text.strip()
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    if re.fullmatch(NUMBER, text, re.IGNORECASE | re.ASCII) and math.isfinite(float(text)):
        return float(text)
    return text.strip("'\"")
