"""The shapes of MLflow's requests and errors. Fields that Stepwatch has no use for are ignored."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from stepwatch_server import errors
from stepwatch_server.api.fields import Name, RunId, Step
from stepwatch_server.api.replies import TrustedJSON, describe_issues


def _storable(text: str) -> str:
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode(errors="replace").decode()


# Mended and not refused, since a tag or a param is not worth a training run.
AnyText = Annotated[str, AfterValidator(_storable)]


class Pair(BaseModel):
    key: Name
    value: AnyText = ""


class LoggedMetric(BaseModel):
    key: Name
    value: float  # "NaN", "Infinity" and "-Infinity" come as strings
    timestamp: int | None = None  # Unix milliseconds
    step: Step = 0
    model_id: str | None = None


class OnRun(BaseModel):
    run_id: RunId = Field(validation_alias=AliasChoices("run_id", "run_uuid"))


def failure(status: int, code: str, message: str) -> Response:
    body = {"error_code": code, "message": message.encode(errors="backslashreplace").decode()}
    return TrustedJSON(body, status)


class _Route(APIRoute):
    """Words failures as MLflow's client expects. It retries a 429 or a 503 whatever the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_mlflow(request: Request) -> Response:
            try:
                return await handle(request)
            except errors.Gone:
                return TrustedJSON({})  # a refusal would end the training
            except errors.NotFound as error:
                return failure(404, "RESOURCE_DOES_NOT_EXIST", str(error))
            except (errors.InvalidInput, errors.TooLarge) as error:
                return failure(400, "INVALID_PARAMETER_VALUE", str(error))
            except RequestValidationError as error:
                return failure(400, "INVALID_PARAMETER_VALUE", describe_issues(error))

        return handle_as_mlflow


def new_router() -> APIRouter:
    return APIRouter(route_class=_Route)
