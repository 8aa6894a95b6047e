"""The links that the client prints, which lead to the dashboard's own pages."""

from urllib.parse import quote, urlencode

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from stepwatch.client.text import clean_run_id

router = APIRouter()


# The addresses are relative, so that they work under a proxy's path prefix.
@router.get("/stepwatch-{key}/{project}/runs/{name}")
async def open_run(name: str) -> Response:
    return RedirectResponse(f"../../../runs/{quote(clean_run_id(name))}")


@router.get("/stepwatch-{key}/{project}")
async def open_project(project: str) -> Response:
    return RedirectResponse(f"../?{urlencode({'project': project})}")
