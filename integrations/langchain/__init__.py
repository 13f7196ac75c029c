"""Guards for LangChain: a callback, a wrapper for any runnable, and agent middleware."""

from epgs_guard.extending import needing_extra

with needing_extra("langchain"):
    from .callback import EPGSCallback
    from .middleware import EPGSMiddleware
    from .runnable import guard

__all__ = ["EPGSCallback", "EPGSMiddleware", "guard"]
