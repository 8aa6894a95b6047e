"""Artifacts: each step of saving one succeeds, and none of its files is asked for.

The client saves every table as an artifact too, inside `log`. An artifact's id holds all that the client may
ask about it later, so that nothing need be stored.
"""

import base64
from typing import Any

import msgspec

from stepwatch.client.text import clean_run_id
from stepwatch_server.api.wandb import files
from stepwatch_server.api.wandb.call import Call
from stepwatch_server.ingest.wandb.clients import NOT_KEPT

_UNASKED_TYPES = ("run_table", "job", "wandb-history", "wandb-events")  # the client's own doing
# Of every artifact. A name with this version has come from here, and any other name is not found.
_VERSION = 999_999

BLANK = {
    "__typename": "Artifact",
    "state": "COMMITTED",
    "versionIndex": _VERSION,
    "size": 0,
    "fileCount": 0,
    "digest": "",
    "ttlDurationSeconds": -2,  # none
    "ttlIsInherited": False,
    "tags": [],
    "aliases": [],
    "historyStep": None,
    "createdAt": "1970-01-01T00:00:00",
}


class _Artifact(msgspec.Struct, rename="camel"):
    entity_name: str = ""
    project_name: str = ""
    artifact_collection_name: str = "discarded"
    artifact_type_name: str = "model"
    run_name: str | None = None

    @property
    def id(self) -> str:
        return base64.b64encode(msgspec.json.encode(self)).decode()

    def described(self) -> dict[str, Any]:
        project = {
            "id": "0",
            "internalId": "0",
            "name": self.project_name,
            "entity": {"name": self.entity_name},
        }
        sequence = {
            "__typename": "ArtifactSequence",
            "name": self.artifact_collection_name,
            "project": project,
        }
        kind = {"name": self.artifact_type_name}
        return {**BLANK, "id": self.id, "artifactSequence": sequence, "artifactType": kind}


class _File(msgspec.Struct, rename={"artifact_id": "artifactID"}):
    artifact_id: str
    name: str


class _Files(msgspec.Struct, rename="camel"):
    artifact_files: list[_File]


def fields(call: Call) -> dict[str, Any]:
    url = files.own_url(call.request, call.app.settings) + files.DISCARDED
    file = {"id": "0", "uploadUrl": url, "uploadHeaders": files.upload_headers(call.request)}
    manifest = {"artifactManifest": {"id": "0", "file": file}}
    done = {"artifact": _Artifact().described()}
    return {
        "artifact": _by_id,
        "createArtifact": call.mutation(_Artifact, _create),
        "createArtifactManifest": manifest,
        "updateArtifactManifest": manifest,
        "createArtifactFiles": call.mutation(_Files, _create_files),
        "commitArtifact": done,
        "updateArtifact": done,
        "useArtifact": done,
        "addAliases": {"success": True},
        "deleteAliases": {"success": True},
        "linkArtifact": {"versionIndex": _VERSION},
        "clientIDMapping": {"serverID": _Artifact().id},
    }


def of_project(project: str, entity: str) -> dict[str, Any]:
    """The client fetches an artifact by its name after it has linked it."""

    def by_name(arguments: dict[str, Any]) -> Any:
        name, _, version = str(arguments.get("name")).rpartition(":")
        return _Artifact(entity, project, name).described() if version == f"v{_VERSION}" else None

    def membership(arguments: dict[str, Any]) -> Any:
        if (artifact := by_name(arguments)) is None:
            return None
        own = {
            "__typename": "ArtifactCollectionMembership",
            "artifactCollection": artifact["artifactSequence"],
        }
        return {**artifact, **own, "artifact": artifact}

    return {"artifact": by_name, "artifactCollectionMembership": membership}


def _by_id(arguments: dict[str, Any]) -> Any:
    try:
        return msgspec.json.decode(base64.b64decode(str(arguments.get("id"))), type=_Artifact).described()
    except (ValueError, msgspec.DecodeError):
        return None


def _create(call: Call, artifact: _Artifact) -> Any:
    if artifact.run_name and artifact.artifact_type_name not in _UNASKED_TYPES:
        call.app.wandb.clients.note(clean_run_id(artifact.run_name), NOT_KEPT)
    # One that is committed already would end the exchange sooner, but with a warning at every table.
    return {"artifact": {**artifact.described(), "state": "PENDING"}}


def _create_files(_: Call, wanted: _Files) -> Any:
    """With no URL, the client takes it that the server has the file."""
    nodes = [
        {"displayName": file.name, "uploadHeaders": [], "artifact": {"id": file.artifact_id}}
        for file in wanted.artifact_files
    ]
    return {"files": {"edges": [{"node": node} for node in nodes]}}
