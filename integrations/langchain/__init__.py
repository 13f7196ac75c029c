"""Guards for LangChain: a callback, a wrapper for any runnable, and agent middleware."""

from importlib.util import find_spec

if find_spec("langchain") is None:
    raise ModuleNotFoundError(
        'The LangChain integration needs an extra. In the checkout, run: pip install ".[langchain]"'
    )

from .callback import EPGSCallback
from .middleware import EPGSMiddleware
from .runnable import guard

__all__ = ["EPGSCallback", "EPGSMiddleware", "guard"]
