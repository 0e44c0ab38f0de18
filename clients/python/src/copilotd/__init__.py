"""A client for copilotd. `Client` blocks; `copilotd.aio.Client` is the same for asyncio.

The messages of the contract are in `copilotd.v1`, and those derived from the runtime in `copilotd.runtime.v1`.
"""

from . import aio, v1
from ._channel import TLS
from ._errors import Error
from ._handlers import Call, Handlers, approve, current_call, reject
from ._sync import Client, Session, TurnHandle, Worker
from ._tools import Tool, ToolOptions, tool

__all__ = [
    "TLS",
    "Call",
    "Client",
    "Error",
    "Handlers",
    "Session",
    "Tool",
    "ToolOptions",
    "TurnHandle",
    "Worker",
    "aio",
    "approve",
    "current_call",
    "reject",
    "tool",
    "v1",
]
