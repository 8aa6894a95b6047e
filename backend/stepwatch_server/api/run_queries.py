"""The query parameters that choose runs, which the list and the table's other routes share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from stepwatch.limits import MAX_NAME_LENGTH
from stepwatch_server.api.fields import Name, RunId, Text
from stepwatch_server.store.runs import Status
from stepwatch_server.store.table.fields import Standing
from stepwatch_server.store.table.listing import Listing

MAX_PAGE = 1000
MAX_COLUMNS = 50
MAX_SEARCH_LENGTH = 2000

FieldName = Annotated[Text, Field(max_length=MAX_NAME_LENGTH + len("-config:"))]
Columns = Annotated[
    list[FieldName], Field(max_length=MAX_COLUMNS), AfterValidator(lambda all: list(dict.fromkeys(all)))
]


class RunFilter(BaseModel):
    id: list[RunId] = Field([], max_length=MAX_PAGE, description="These runs may be archived or not")
    archived: bool = False
    project: Name | None = None
    group: Name | None = None
    owner: Name | None = None
    status: Status | None = None
    health: Standing | None = Field(None, description="`ok` leaves out the runs that are `unjudged`")
    tag: Name | None = None
    q: Annotated[Text, Field(max_length=MAX_SEARCH_LENGTH)] = Field(
        "", description="Words and comparisons, such as `ppo reward>900 lr=3e-4`"
    )

    def listing(self) -> Listing:
        alike = self.model_dump(include={"project", "group", "owner", "status", "health", "tag", "sort"})
        return Listing(**alike, ids=self.id, archived=None if self.id else self.archived, search=self.q)


class Sorted(RunFilter):
    sort: FieldName = Field(
        "",
        description="`metric:NAME` (its last value), `min:NAME`, `max:NAME`, `config:KEY` or a field such as "
        "`name`. A leading `-` puts the greatest first",
    )
