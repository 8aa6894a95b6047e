"""What a GraphQL field is resolved with."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from fastapi import Request

from stepwatch_server.api.services import Services
from stepwatch_server.store.tokens import Token

T = TypeVar("T")

Resolver = Callable[[dict[str, Any]], Any]


class Call(NamedTuple):
    app: Services
    request: Request
    caller: Token

    def mutation(self, kind: type[T], resolve: Callable[["Call", T], Any]) -> Resolver:
        """Each takes one argument, `input`. Its fields that `kind` lacks are ignored."""
        return lambda arguments: resolve(self, msgspec.convert(arguments.get("input"), kind))
