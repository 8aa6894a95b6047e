"""The server's settings. Each comes from a `serve` flag or from `STEPWATCH_<NAME>`."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STEPWATCH_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8750, ge=1, le=65535)
    db: str = "stepwatch.db"
    token: SecretStr | None = None
    public_url: str | None = None
    slack_webhook: SecretStr | None = None
    rules: Path | None = None
    heartbeat_url: SecretStr | None = None
    heartbeat_interval: float = Field(default=60, gt=0, le=86_400)
    retention_days: float | None = Field(default=None, gt=0)
    lost_after: float = Field(default=60, gt=0)
    remind_after: float = Field(default=3600, gt=0)

    @property
    def local_url(self) -> str:
        """Where a process on this machine reaches the server."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def link_base(self) -> str:
        """The start of links in messages, with no final slash."""
        return (self.public_url or self.local_url).rstrip("/")
