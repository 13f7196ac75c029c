"""An HTTP service over one detector: checks, OpenAI-style chat completions, and a page."""

from epgs_guard.extending import needing_extra

with needing_extra("serve"):
    from .app import create_app
    from .listener import Listener
    from .settings import ServerSettings

__all__ = ["Listener", "ServerSettings", "create_app"]
