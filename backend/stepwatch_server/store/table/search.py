"""The search box's language: `ppo failed reward>900 lr = 3e-4 env="Half Cheetah"`. Every term must hold."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    Table,
    Text,
    and_,
    case,
    exists,
    false,
    func,
    not_,
    or_,
    select,
    true,
)

from stepwatch_server.detect.context import as_number
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import alerts
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.schema.table import descriptions, run_tags
from stepwatch_server.store.table import names
from stepwatch_server.store.table.fields import OWN, STANDING, Field
from stepwatch_server.store.table.names import among
from stepwatch_server.store.transaction import Reader

MAX_TERMS = 20

Condition = ColumnElement[bool]

# A quote may still be open, since the search runs as one types. A doubled quote stands for itself.
_QUOTED = r"""(?:"(?:[^"]|"")*"?|'(?:[^']|'')*'?)"""
_OPERATOR = r"(?:!=|>=|<=|==?|>|<)"
_KEY = rf"(?:{_QUOTED}|[^\s=<>!]+)"
# After a space, a value is not the next term's key: `lr= seed=1` has two terms.
_TERM = re.compile(
    rf"(?P<key>{_KEY})\s*(?P<operator>{_OPERATOR})"
    rf"(?:(?:\s+(?!{_KEY}\s*{_OPERATOR}))?(?P<value>{_QUOTED}|\S+))?|(?P<word>{_QUOTED}|\S+)"
)
_ORDERINGS: dict[str, Callable[[Any, float], Condition]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}
_NON_FINITE = {"inf": "infinity", "+inf": "infinity", "-inf": "-infinity"}
_STANDING_OF_WORD = {"healthy": "ok"}
_EXACT_INTEGERS = 2**53


class KeyTerm(NamedTuple):
    """With no value, `key=` asks that a run has the key, and `key!=` that it does not."""

    key: str
    operator: str
    value: str | None


def parse(search: str) -> list[KeyTerm | str]:
    terms: list[KeyTerm | str] = []
    for term in _TERM.finditer(search):
        if term["word"]:
            terms.append(_unquoted(term["word"]))
        else:
            value = term["value"] and _unquoted(term["value"])
            terms.append(KeyTerm(_unquoted(term["key"]), term["operator"].replace("==", "="), value))
    if len(terms) > MAX_TERMS:
        raise InvalidInput(f"q: {len(terms)} terms is over the limit of {MAX_TERMS}")
    return terms


def conditions(reader: Reader, search: str) -> list[Condition]:
    return [_word(reader, t) if isinstance(t, str) else _comparison(reader, t) for t in parse(search)]


def unknown_keys(reader: Reader, search: str) -> list[str]:
    """Those that no run has, which is the likely reason why a search finds nothing."""
    keys = [term.key for term in parse(search) if isinstance(term, KeyTerm)]
    return [key for key in keys if key.lower() not in (*OWN, "tag") and not _meanings(reader, key)]


def compared_names(reader: Reader, search: str) -> set[int]:
    """The keys of the names that its comparisons may read."""
    keys = [term.key for term in parse(search) if isinstance(term, KeyTerm)]
    return {pk for key in keys for _, name_pks in _meanings(reader, key) for pk in name_pks}


def has_tag(tag: str) -> Condition:
    return exists().where(run_tags.c.run_pk == runs.c.pk, run_tags.c.tag == tag)


def _unquoted(text: str) -> str:
    quote = text[0]
    return text[1:].removesuffix(quote).replace(quote * 2, quote) if quote in "\"'" else text


def _word(reader: Reader, word: str) -> Condition:
    word = word.lower()
    alerting = [pk for pk, firing in alerts.firing(reader).items() if word in firing[0].title.lower()]
    standing = STANDING.in_([_STANDING_OF_WORD.get(word, word)])
    return or_(_described_with(word), runs.c.status == word, standing, among(runs.c.pk, alerting))


def _described_with(text: str) -> Condition:
    words = descriptions.c.words.contains(text.lower(), autoescape=True)
    return exists().where(descriptions.c.run_pk == runs.c.pk, words)


def _comparison(reader: Reader, term: KeyTerm) -> Condition:
    """For each run, the first meaning of the key that it has decides."""
    if term.value is None and term.operator == "!=":
        return not_(_comparison(reader, term._replace(operator="=")))
    choices = []
    for fields, name_pks in _meanings(reader, term.key):
        rows = [_rows_of_run(field.table, name_pks) for field in fields]
        holding = [row.where(_holds(term, f.number, f.text)) for f, row in zip(fields, rows, strict=True)]
        choices.append((or_(*(row.exists() for row in rows)), or_(*(row.exists() for row in holding))))
    # Names and tags are often written as `lr=0.001`.
    otherwise = _described_with(f"{term.key}{term.operator}{term.value or ''}")
    if (own := OWN.get(term.key.lower())) is not None:
        value = _STANDING_OF_WORD.get(term.value or "", term.value) if own is STANDING else term.value
        number, text = (None, own) if isinstance(own.type, Text) or own is STANDING else (own, None)
        choices.insert(0, (own.is_not(None), _holds(term._replace(value=value), number, text)))
    elif term.key.lower() == "tag" and term.value and term.operator in ("=", "!="):
        otherwise = has_tag(term.value) if term.operator == "=" else not_(has_tag(term.value))
    return case(*choices, else_=otherwise) if choices else otherwise


def _rows_of_run(table: Table, name_pks: list[int]) -> Select[Any]:
    # The outer query may be sorting by the same table.
    return select(1).where(table.c.run_pk == runs.c.pk, among(table.c.name_pk, name_pks)).correlate(runs)


def _meanings(reader: Reader, key: str) -> list[tuple[list[Field], list[int]]]:
    """Where to look for a key, and under which names: its own, then those that end in it."""
    if field := Field.parse(key):
        fields, key = [field], field.name
    else:
        fields = [Field("config", key), Field("metric", key)]
    exact = list(names.keys_of(reader, [key]).values())
    whole, endings = names.matching(reader, key)
    respelled = [pk for pk in whole if pk not in exact]
    return [(fields, name_pks) for name_pks in (exact, respelled, endings) if name_pks]


def _holds(term: KeyTerm, number: ColumnElement[Any] | None, text: ColumnElement[Any] | None) -> Condition:
    if term.value is None:
        return true()
    wanted = None if term.value.lower() in ("true", "false") else as_number(term.value)
    if compare := _ORDERINGS.get(term.operator):
        if wanted is None or number is None:
            return false()
        infinity = "Infinity" if ">" in term.operator else "-Infinity"
        return or_(compare(number, wanted), false() if text is None else text == infinity)
    equal: list[Condition] = []
    # Long seeds and ids that differ can be one float.
    if number is not None and wanted is not None and not (term.value.isdigit() and wanted >= _EXACT_INTEGERS):
        equal.append(and_(number.is_not(None), number == wanted))
    if text is not None:
        spellings = {term.value, _NON_FINITE.get(term.value.lower(), term.value)}
        equal.append(and_(text.is_not(None), func.lower(text).in_([func.lower(one) for one in spellings])))
    return or_(false(), *equal) if term.operator == "=" else not_(or_(false(), *equal))
