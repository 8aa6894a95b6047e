"""Field types that routes share, with their limits."""

import time
from typing import Annotated, Any

from fastapi import Depends, Header
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from stepwatch import limits, wire
from stepwatch_server.api.replies import strict
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.validation import text_fault
from stepwatch_server.store.points.columns import MAX_STEP, MIN_STEP


def _storable(text: str) -> str:
    if fault := text_fault(text):
        raise ValueError(fault)
    return text


def _storable_tree(tree: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [tree]
    for _ in range(limits.MAX_NESTING):
        below: list[Any] = []
        for node in level:
            if isinstance(node, dict):
                below += [*node, *node.values()]
            elif isinstance(node, list):
                below += node
        for text in below:
            if isinstance(text, str):
                _storable(text.replace("\0", ""))  # JSON escapes NUL, so both databases take it here
        level = [node for node in below if isinstance(node, dict | list)]
        if not level:
            return {key: strict(value) for key, value in tree.items()}
    raise ValueError(f"nested deeper than the limit of {limits.MAX_NESTING} levels")


RunId = Annotated[str, Field(pattern=f"^{limits.RUN_ID_PATTERN}$")]
Name = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME_LENGTH), AfterValidator(_storable)]
Text = Annotated[str, Field(max_length=limits.MAX_TEXT_LENGTH), AfterValidator(_storable)]
Step = Annotated[int, Field(ge=MIN_STEP, le=MAX_STEP)]
Rank = Annotated[int, Field(ge=0, le=limits.MAX_RANK)]
Time = Annotated[float, Field(ge=0, le=limits.MAX_TIME, description="Unix seconds")]
Tree = Annotated[dict[str, Any], AfterValidator(_storable_tree)]
Number = Annotated[float | str, Field(description='A number, or "NaN", "Infinity" or "-Infinity"')]


async def _clock_offset(
    clock: Annotated[Time | None, Header(alias=wire.CLOCK_HEADER, description="The sender's time")] = None,
) -> float | None:
    return None if clock is None else time.time() - clock


# The server's clock minus the sender's, if the sender states its time.
ClockOffset = Annotated[float | None, Depends(_clock_offset)]


class Body(BaseModel):
    """A request body. An unknown field is refused, since it is most often a misspelt one."""

    model_config = ConfigDict(extra="forbid")


class SenderBody(Body):
    launch: Name | None = Field(
        default=None, description="A new key starts a new attempt; none joins the newest"
    )
    launch_time: Time | None = None
    rank: Rank | None = None

    def sender(self, clock_offset: float | None) -> Sender:
        return Sender(self.launch, self.launch_time, self.rank or 0, clock_offset)
