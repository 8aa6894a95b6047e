"""Reading runs, alerts and metrics back from a server."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from stepwatch.client.transport import Transport

_ALERTS_PER_PAGE = 200
_LARGEST_PAGE = 1000
_ROW_FIELDS = ("step", "time", "attempt", "rank")


class Reader:
    """Unlike a Run's, its methods wait for the server and raise `ServerError`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)

    def runs(
        self,
        project: str | None = None,
        *,
        archived: bool = False,
        group: str | None = None,
        owner: str | None = None,
        search: str | None = None,
        sort: str | None = None,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """Runs with their `config` and `summary`, by default worst health first.

        `search` is as in the dashboard, such as "reward>900 lr=3e-4", and `sort` such as "-metric:reward".
        """
        params = {"project": project, "archived": archived, "group": group, "owner": owner, "q": search}
        # One request, since runs that are live change places between pages.
        paging = {"limit": limit if limit and limit <= _LARGEST_PAGE else None, "sort": sort}
        whole = {"column": ["config:*", "metric:*"]}
        runs = self._transport.request("GET", "runs", params={**params, **paging, **whole})["runs"]
        return [_with_floats(run) for run in runs[:limit]]

    def run(self, id: str) -> dict[str, Any]:
        return _with_floats(self._transport.request("GET", f"runs/{quote(id, safe='')}"))

    def alerts(
        self,
        run: str | None = None,
        *,
        project: str | None = None,
        state: str | None = None,
        severity: str | None = None,
        limit: int | None = None,
    ) -> list[dict[str, Any]]:
        """Alerts, newest first. `state` is "firing" or "resolved"."""
        filters = {"run": run, "project": project, "state": state, "severity": severity}
        alerts: list[dict[str, Any]] = []
        while limit is None or len(alerts) < limit:
            size = _ALERTS_PER_PAGE if limit is None else min(_ALERTS_PER_PAGE, limit - len(alerts))
            paging = {"limit": size, "before": alerts[-1]["id"] if alerts else None}
            page = self._transport.request("GET", "alerts", params=filters | paging)["alerts"]
            alerts += page
            if len(page) < size:
                break
        return alerts

    def history(
        self,
        run: str,
        metrics: Iterable[str] | None = None,
        *,
        rank: int | None = None,
        attempt: int | None = None,
    ) -> list[dict[str, float]]:
        """Rows of `step`, `time` and metrics, never downsampled: `pandas.DataFrame(reader.history(id))`.

        By default the run is as charted: restarts resolved, and each metric from its lowest rank.
        With `rank` or `attempt` it is every such point, and rows also name those two where they vary.
        A metric with the name of one of these fields gets the prefix `metrics/`.
        """
        chosen = None if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
        if chosen == []:
            return []
        params = {"format": "jsonl", "times": True, "metric": chosen, "rank": rank, "attempt": attempt}
        params["view"] = "current" if rank is None and attempt is None else None
        rows = []
        for line in _lines_of(self._transport.download(f"runs/{quote(run, safe='')}/export", params)):
            exported = msgspec.json.decode(line)
            row = {field: exported[field] for field in _ROW_FIELDS if exported.get(field) is not None}
            for name, value in exported["metrics"].items():
                row[f"metrics/{name}" if name in _ROW_FIELDS else name] = float(value)  # "NaN" too
            rows.append(row)
        return rows

    def samples(self, run: str, name: str | None = None, step: int | None = None) -> list[dict[str, Any]]:
        """A table's rows with their `step`: by default the first table's, at its latest step."""
        params = {"name": name, "step": step}
        reply = self._transport.request("GET", f"runs/{quote(run, safe='')}/samples", params=params)
        return [{"step": reply["step"], **row} for row in reply["rows"]]


def _with_floats(run: dict[str, Any]) -> dict[str, Any]:
    """JSON carries a last value that is not finite as text."""
    for summary in run.get("summary", {}).values():
        summary["last"] = float(summary["last"])
    return run


def _lines_of(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from filter(None, lines)
    if rest:
        yield rest
