"""What holds for all the runs that match, and not only for a page of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, func, null, select

from stepwatch_server.detect.main_metric import main_metric
from stepwatch_server.store.schema.runs import run_details, runs
from stepwatch_server.store.schema.table import config_values, run_tags, summaries
from stepwatch_server.store.schema.table import names as name_table
from stepwatch_server.store.table import families, listing, names
from stepwatch_server.store.table.fields import OWN, STANDING, Field
from stepwatch_server.store.table.listing import Listing
from stepwatch_server.store.table.names import among
from stepwatch_server.store.transaction import Reader

SAMPLED_RUNS = 200  # half are the newest that match, and half are spread over the rest

_DEFAULT_KEYS = 4
_LONGEST_SETTING = 60  # a longer text is a path or a dump

Value = float | str | None


class Columns(NamedTuple):
    config: list[str]
    differing: list[str]
    metrics: list[str]
    defaults: list[Field]


def counts(reader: Reader, wanted: Listing) -> Counter[tuple[str, str]]:
    """By standing and status. The filter on health is left out, since these counts are what sets it."""
    matching = select(STANDING.label("standing"), runs.c.status)
    rows = matching.where(*listing.conditions(reader, replace(wanted, health=None))).subquery()
    query = select(*rows.c, func.count()).group_by(*rows.c)
    return Counter({(row[0], row[1]): row[2] for row in reader.execute(query)})


def choices(reader: Reader, wanted: Listing) -> dict[str, list[str]]:
    """What there is to filter by. Groups, owners and tags are those of the chosen project."""
    everywhere = listing.plain(Listing(archived=wanted.archived))
    in_project = listing.plain(Listing(archived=wanted.archived, project=wanted.project))
    queries = {
        "projects": select(runs.c.project).where(*everywhere),
        "groups": select(runs.c.group_name).where(*in_project),
        "owners": select(runs.c.owner).where(*in_project),
        "tags": select(run_tags.c.tag).join(runs).where(*in_project),
    }
    return {
        name: sorted(filter(None, reader.execute(query.distinct()).scalars()))
        for name, query in queries.items()
    }


def columns(reader: Reader, wanted: Listing, only_sampled: bool = False) -> Columns:
    """Those that the runs have, the commonest first."""
    matching = reader.execute(select(runs.c.pk).where(*listing.conditions(reader, wanted))).scalars().all()
    sample = _sample(sorted(matching, reverse=True))

    def per_name(table: Any, *figures: ColumnElement[Any]) -> Sequence[Any]:
        figured = select(table.c.name_pk, func.count().label("runs"), *(one.label(None) for one in figures))
        found = figured.where(among(table.c.run_pk, sample)).group_by(table.c.name_pk).subquery()
        named = select(name_table.c.name, *list(found.c)[1:]).join(found, found.c.name_pk == name_table.c.pk)
        return reader.execute(named.order_by(found.c.runs.desc(), name_table.c.name)).all()

    text, number = config_values.c.text, config_values.c.number
    keys = per_name(
        config_values, func.count(text.distinct()), func.count(number), func.max(func.length(text))
    )
    metrics = [name for name, _ in per_name(summaries)]
    # A text that is another in every run is more often a label than a setting, so it comes last.
    telling = sorted(
        (-count, not numbers and values == count, name)
        for name, count, values, numbers, longest in keys
        if values > 1 and longest <= _LONGEST_SETTING and not families.is_bookkeeping(name)
    )
    defaults = [Field("config", name) for *_, name in telling[:_DEFAULT_KEYS]]
    if sample:
        overrides = reader.execute(select(run_details.c.roles).where(run_details.c.run_pk == sample[0]))
        if main := main_metric(metrics, overrides.scalar_one()):
            defaults.append(Field("metric", main))
    differing = [name for name, count, values, *_ in keys if values > 1 or count < len(sample)]
    config = [name for name, *_ in keys]
    if not only_sampled and (others := set(matching).difference(sample)):
        rare = _other_names(reader, config_values, others, config)
        config, differing = config + rare, differing + rare
        metrics += _other_names(reader, summaries, others, metrics)
    return Columns(config, differing, metrics, defaults)


def _sample(newest_first: list[int]) -> list[int]:
    """A grid's outermost key is the same in all its newest runs."""
    half = SAMPLED_RUNS // 2
    older = newest_first[half:]
    return newest_first[:half] + older[::-1][:: max(1, math.ceil(len(older) / half))]


def _other_names(reader: Reader, table: Table, run_pks: set[int], known: list[str]) -> list[str]:
    known_pks = names.keys_of(reader, known).values()
    held = select(table.c.name_pk).where(among(table.c.run_pk, run_pks), ~among(table.c.name_pk, known_pks))
    return sorted(reader.execute(select(name_table.c.name).where(name_table.c.pk.in_(held))).scalars())


def values(reader: Reader, wanted: Listing, fields: Sequence[Field | str]) -> list[list[Value]]:
    """A row per run, newest first. A value that reads as a finite number is one."""
    name_pks = names.keys_of(reader, [field.name for field in fields if isinstance(field, Field)])
    source: Any = runs
    pairs: list[Any] = []
    for field in fields:
        if isinstance(field, str):
            pairs += [OWN[field].label(None), null()]
            continue
        own = select(field.table.c.run_pk, field.number.label("number"), field.text.label("text"))
        rows = own.where(field.table.c.name_pk == name_pks.get(field.name, -1)).subquery()
        source = source.outerjoin(rows, rows.c.run_pk == runs.c.pk)
        pairs += [rows.c.number, rows.c.text]
    query = select(*pairs).select_from(source).where(*listing.conditions(reader, wanted))
    return [
        [text if number is None else number for number, text in zip(row[::2], row[1::2], strict=True)]
        for row in reader.execute(query.order_by(runs.c.pk.desc()))
    ]
