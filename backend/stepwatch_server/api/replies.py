"""Strict JSON replies, and the status and body that each failure gets."""

import logging
import math
from typing import Any

import msgspec
import numpy as np
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from stepwatch.limits import MAX_NESTING
from stepwatch_server import errors

log = logging.getLogger(__name__)

_STATUS_OF: dict[type[Exception], int] = {
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Gone: 410,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.Busy: 429,
    errors.Unavailable: 503,
}


class Problem(BaseModel):
    """What went wrong, naming the field or the limit."""

    detail: str


def strict(value: Any) -> Any:
    """`value` with each non-finite number replaced by its name."""
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return value


def strict_numbers(values: NDArray[np.float64]) -> list[float | str]:
    numbers: list[float | str] = values.tolist()
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        numbers[index] = strict(numbers[index])
    return numbers


class TrustedJSON(JSONResponse):
    """For large replies that are known to hold no non-finite float."""

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


class StrictJSON(TrustedJSON):
    def render(self, content: Any) -> bytes:
        return super().render(strict(content))


def status_of(error: errors.StepwatchError) -> int:
    return next((code for kind, code in _STATUS_OF.items() if isinstance(error, kind)), 500)


def reply_to(error: errors.StepwatchError) -> JSONResponse:
    if (status := status_of(error)) == 500:
        log.error("%s", error)
    return problem(status, str(error))


def problem(status: int, detail: str) -> JSONResponse:
    # The detail may quote the caller's text, which need not be valid Unicode.
    body = {"detail": detail.encode(errors="backslashreplace").decode()}
    return TrustedJSON(body, status, headers={"Retry-After": "1"} if status in (429, 503) else None)


def explain_failures(app: FastAPI) -> None:
    @app.exception_handler(errors.StepwatchError)
    async def known_failure(_: Request, error: errors.StepwatchError) -> JSONResponse:
        return reply_to(error)

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        return problem(422, describe_issues(error))

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, RecursionError):
            return problem(422, f"body: nested deeper than the limit of {MAX_NESTING} levels")
        reply = problem(error.status_code, str(error.detail))
        reply.headers.update(error.headers or {})
        return reply


def describe_issues(error: RequestValidationError) -> str:
    return "; ".join(_describe(issue) for issue in error.errors()[:5])


def _describe(issue: dict[str, Any]) -> str:
    if issue["type"] == "json_invalid":
        return f"body: not valid JSON ({issue['ctx']['error']} at character {issue['loc'][-1]})"
    path = "".join(
        f"[{part}]" if isinstance(part, int) else f".{str(part)[:80]}" for part in issue["loc"][1:]
    )
    return f"{path.lstrip('.') or issue['loc'][0]}: {issue['msg'].removeprefix('Value error, ')}"
