"""Errors in the shape of OpenAI's."""

from typing import Any

from fastapi.responses import JSONResponse
from pydantic import ValidationError

from epgs_guard import EPGSError, InputError, InputTooLongError, SettingsError
from epgs_guard.extending import log

RETRY_AFTER_SECONDS = 1
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(EPGSError):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.retry_after: str | None = None  # as an upstream asked

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        match error:
            case ApiError():
                return error
            case InputTooLongError():
                return cls(400, "context_length_exceeded", str(error))
            case InputError() | SettingsError():
                return cls(400, "invalid_value", str(error))
            case ValidationError():
                problem = error.errors()[0]
                param = ".".join(map(str, problem["loc"])) or None
                if problem["type"] == "extra_forbidden":
                    return cls(400, "unsupported_parameter", f"{param} is not supported.", param)
                return cls(400, "invalid_value", f"{param or 'Body'}: {problem['msg']}.", param)
        # Only the type: the message of an unforeseen error may quote a prompt.
        log.error("request_failed", error=type(error).__name__)
        return cls(500, "internal_error", f"The server failed with {type(error).__name__}.")

    @property
    def body(self) -> dict[str, Any]:
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, usual)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> JSONResponse:
        headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}
        if self.status == 429:
            headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        if self.retry_after and self.retry_after.isascii():
            headers["Retry-After"] = self.retry_after
        return JSONResponse(self.body, self.status, headers)
