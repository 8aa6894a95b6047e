"""How large a body each route takes, from its method and path alone. docs/limits.md has the table."""

import re
from typing import NamedTuple

from stepwatch.limits import MAX_BODY_BYTES, MAX_MEDIA_BODY_BYTES

_KIB, _MIB = 1024, 1024 * 1024


class BodyLimit(NamedTuple):
    size: int  # bytes, after decompression
    values: int | None  # in JSON, where a value of three bytes can take a hundred in memory
    takes_msgpack: bool = False  # whose decoding the route bounds itself


# The first that matches. None is for a route that reads its body as a stream, and never holds it.
_LIMITS: dict[str, BodyLimit | None] = {
    r"POST /api/v1/runs/[^/]+/points": BodyLimit(MAX_BODY_BYTES, 1_000_000, takes_msgpack=True),
    r"POST /api/v1/runs/[^/]+/media": BodyLimit(MAX_MEDIA_BODY_BYTES, 500_000, takes_msgpack=True),
    r"(POST|DELETE) /api/v1/session": BodyLimit(8 * _KIB, 100),
    r"(PUT|PATCH) /api/v1/runs/[^/]+": BodyLimit(8 * _MIB, 500_000),
    r"PUT /api/2\.0/mlflow-artifacts/artifacts/.*": None,
    r"\w+ /api/\d\.0/mlflow/.*": BodyLimit(MAX_BODY_BYTES, 250_000),
    r"POST /graphql": BodyLimit(MAX_BODY_BYTES, 1_000_000),
    # Its commas are inside its lines, whose values the route counts itself.
    r"POST /files/.+/file_stream": BodyLimit(MAX_BODY_BYTES, None),
    r"PUT /files/.+": None,
}
_DEFAULT = BodyLimit(512 * _KIB, 50_000)
_COMPILED = [(re.compile(pattern), limit) for pattern, limit in _LIMITS.items()]


def limit_for(method: str, path: str) -> BodyLimit | None:
    request = f"{method} {path}"
    return next((limit for pattern, limit in _COMPILED if pattern.fullmatch(request)), _DEFAULT)
