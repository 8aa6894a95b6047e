"""Reads rule definitions from YAML or plain data, with errors that name the line and the field."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

Path = tuple[str | int, ...]
T = TypeVar("T")

_MAX_DEPTH = 24
_MAX_VALUES = 100_000  # YAML aliases let a short text stand for an enormous value


class RuleError(ValueError):
    """A definition is not valid. `str()` gives the whole sentence."""

    def __init__(self, path: Path, problem: str, source: str | None = None, line: int | None = None) -> None:
        self.path = path
        self.field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(
            "."
        )
        self.problem = problem
        self.line = line
        place = f"{source}, line {line}" if line else source
        super().__init__(": ".join(part for part in (place, self.field, problem) if part))


class Document(NamedTuple):
    content: Any
    root: yaml.Node | None
    source: str

    def locate(self, error: RuleError) -> RuleError:
        """The same error, with the line of the deepest part of its path that the text has."""
        node, line = self.root, self.root.start_mark.line if self.root else 0
        for part in error.path:
            if isinstance(node, yaml.MappingNode):
                entry = next((entry for entry in node.value if entry[0].value == str(part)), None)
                if entry is None:
                    break
                line, node = entry[0].start_mark.line, entry[1]
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                node = node.value[part]
                line = node.start_mark.line
        return RuleError(error.path, error.problem, self.source, line + 1)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would keep the last of two namesakes, and a rule would silently vanish.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text, which nobody who writes thresholds expects.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(text: str, source: str) -> Document:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        content = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise RuleError((), f"not valid YAML: {error.problem}", source, line) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RuleError((), f"not valid YAML: {str(error).splitlines()[0]}", source) from None
    return Document(content, root, source)


def convert(value: Any, kind: type[T], path: Path) -> T:
    """Validate plain data as `kind`. `path` is where the data stands in its document."""
    _require_modest(value, path)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `")
        parts = re.findall(r"\.(\w+)|\[(\d+)\]", place)
        path = (*path, *(name or int(index) for name, index in parts))
        raise RuleError(*_reworded(path, problem, kind)) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def _reworded(path: Path, problem: str, kind: type) -> tuple[Path, str]:
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        fields = {field for schema in _schemas(kind) for field in schema.get("properties", ())} - {found[1]}
        return (*path, found[1]), f"is not a field here{suggestion(found[1], sorted(fields))}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return (*path, found[1]), "is required"
    if found := re.fullmatch(r"`(\w+)`: (.*)", problem, re.DOTALL):
        return (*path, found[1]), found[2]
    if path[-1:] == ("type",) and problem.startswith("Invalid value"):
        return path, f"{problem.lower()}; use threshold, change, ratio, zscore, compare, absence, all or any"
    if problem.startswith("Invalid enum value"):
        options = (schema.get("properties", {}).get(path[-1], {}) for schema in _schemas(kind))
        choices = [
            choice
            for option in options
            for part in option.get("anyOf", ())
            for choice in part.get("enum", ())
        ]
        return path, f"must be one of {', '.join(choices)}"
    problem = problem.replace("`object", "`mapping").replace("`array", "`list").replace(" | null", "")
    return path, problem[0].lower() + problem[1:]


def _schemas(kind: type) -> list[dict[str, Any]]:
    return list(msgspec.json.schema(kind).get("$defs", {}).values())


def _require_modest(value: Any, path: Path) -> None:
    pending, visited = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        visited += 1
        if depth > _MAX_DEPTH or visited > _MAX_VALUES:
            raise RuleError(path, "is too large or too deeply nested")
        if isinstance(item, dict | list | tuple):
            pending += [(child, depth + 1) for child in (item.values() if isinstance(item, dict) else item)]
