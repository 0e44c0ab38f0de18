"""W3C trace context, for applications that use OpenTelemetry. Its API is optional."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator

from . import v1

_MAX_TRACESTATE = 512


def inject(message: v1.UserMessage) -> None:
    """Puts the current context into a message that has none."""
    # No span can be current in a process that has not imported the API.
    if message.traceparent or "opentelemetry.trace" not in sys.modules:
        return
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    message.traceparent = carrier.get("traceparent", "")
    if message.traceparent and len(state := carrier.get("tracestate", "")) <= _MAX_TRACESTATE:
        message.tracestate = state


@contextlib.contextmanager
def current(callback: v1.Callback) -> Iterator[None]:
    """Makes a callback's context current, in place of the one in which its stream happened to be opened."""
    if not ("opentelemetry.trace" in sys.modules or (callback.traceparent and _installed())):
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier = {"traceparent": callback.traceparent, "tracestate": callback.tracestate}
    token = context.attach(TraceContextTextMapPropagator().extract(carrier, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


@functools.cache
def _installed() -> bool:
    return bool(importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.trace"))
