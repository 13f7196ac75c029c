"""The server's options and limits."""

from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from epgs_guard import SettingsError
from epgs_guard.extending import Validated


class ServerSettings(Validated):
    model_name: str = "epgs-guard"  # what clients call the model
    api_key: SecretStr | None = Field(default=None, min_length=1)
    upstream: str | None = None
    upstream_key: SecretStr | None = None
    timeout: float = Field(default=60, gt=0)  # seconds for a check, waiting included
    chat_timeout: float = Field(default=300, gt=0)  # seconds for writing an answer
    max_queue: int = Field(default=256, ge=1)  # items waiting for a check
    max_chats: int = Field(default=32, ge=1)  # chat completions running or waiting
    max_body_bytes: int = Field(default=4 * 1024**2, ge=1)
    max_tokens: int = Field(default=8192, ge=1)  # of prompt, sources and answer
    max_new_tokens: int = Field(default=1024, ge=1)

    @field_validator("upstream")
    @classmethod
    def _base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise SettingsError("upstream takes a URL such as http://localhost:8000/v1.")
        return url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")
