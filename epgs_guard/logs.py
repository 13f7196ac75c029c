"""The library's logger. It leaves the application's logging set-up alone."""

import logging

import structlog

_logger = logging.getLogger("epgs_guard")
_logger.addHandler(logging.NullHandler())

# Events carry names and counts, never prompt or answer text.
log = structlog.wrap_logger(
    _logger,
    wrapper_class=structlog.stdlib.BoundLogger,
    processors=[structlog.stdlib.filter_by_level, structlog.processors.LogfmtRenderer()],
)
