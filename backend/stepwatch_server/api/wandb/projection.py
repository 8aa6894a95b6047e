"""Answering GraphQL without a schema, since each release of the client asks for other types and fields.

An answer is plain data. A function in it is called with its field's arguments, and a field that it lacks
is null.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import graphql
from graphql import (
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    InlineFragmentNode,
    SelectionSetNode,
)

from stepwatch_server.errors import InvalidInput

_MAX_CHARACTERS = 100_000
_MAX_TOKENS = 3000
_MAX_FIELDS = 500_000  # in an answer: fragments that use each other could ask for any number
_MAX_CALLS = 20


class Query:
    """Raises `InvalidInput`, with words for the user of the client."""

    def __init__(self, text: str, variables: Mapping[str, Any]) -> None:
        if len(text) > _MAX_CHARACTERS:
            raise InvalidInput(f"query: over the limit of {_MAX_CHARACTERS:,} characters")
        try:
            document = graphql.parse(text, no_location=True, max_tokens=_MAX_TOKENS)
        except graphql.GraphQLError as error:
            raise InvalidInput(f"query: {error.message}") from None
        if (operation := graphql.get_operation_ast(document)) is None:
            raise InvalidInput("query: expected one operation")
        self._selections = operation.selection_set
        self._variables = dict(variables)
        self._fragments = {
            node.name.value: node for node in document.definitions if isinstance(node, FragmentDefinitionNode)
        }
        self._fields_left, self._calls_left = _MAX_FIELDS, _MAX_CALLS

    @property
    def root_fields(self) -> list[str]:
        return [field.name.value for field in self._fields_in(self._selections, set())]

    def answer(self, root: Mapping[str, Any]) -> Any:
        return self._project(root, self._selections)

    def _project(self, value: Any, selections: SelectionSetNode | None) -> Any:
        if selections is None or value is None:
            return value
        if isinstance(value, list):
            return [self._project(item, selections) for item in value]
        if not isinstance(value, Mapping):
            raise InvalidInput("query: it selects fields of something that has none")
        return {
            (field.alias or field.name).value: self._project(self._resolve(value, field), field.selection_set)
            for field in self._fields_in(selections, set())
        }

    def _resolve(self, parent: Mapping[str, Any], field: FieldNode) -> Any:
        value = parent.get(field.name.value)
        self._fields_left -= 1
        self._calls_left -= callable(value)
        if self._fields_left < 0 or self._calls_left < 0:
            raise InvalidInput("query: it asks for more than W&B's client ever does")
        if callable(value):
            given = field.arguments or ()
            value = value({a.name.value: self._value_of(a.value) for a in given})
        if field.selection_set is None and isinstance(value, Mapping):
            return {name: item for name, item in value.items() if isinstance(item, str)}  # a JSON scalar
        return value

    def _value_of(self, node: graphql.ValueNode) -> Any:
        value = graphql.value_from_ast_untyped(node, self._variables)
        if isinstance(value, dict):
            return {name: item for name, item in value.items() if item is not graphql.Undefined}
        return None if value is graphql.Undefined else value

    def _fields_in(self, selections: SelectionSetNode, spread: set[str]) -> Iterator[FieldNode]:
        for node in selections.selections:
            if isinstance(node, FieldNode):
                yield node
            elif isinstance(node, InlineFragmentNode):
                yield from self._fields_in(node.selection_set, spread)
            elif isinstance(node, FragmentSpreadNode) and node.name.value in self._fragments.keys() - spread:
                spread.add(node.name.value)
                yield from self._fields_in(self._fragments[node.name.value].selection_set, spread)
