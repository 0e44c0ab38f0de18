interface TraceContext {
  traceparent: string;
  tracestate: string;
}

let loading: Promise<typeof import("@opentelemetry/api") | undefined> | undefined;

// The API is an optional dependency: a program without it has no context to pass on.
function openTelemetry() {
  return (loading ??= import("@opentelemetry/api").catch(() => undefined));
}

/** The current trace context in W3C's form, whichever propagator the program has chosen for its own calls. */
export async function currentTrace(): Promise<TraceContext | undefined> {
  const api = await openTelemetry();
  const span = api?.trace.getSpanContext(api.context.active());
  if (!span || !api?.isSpanContextValid(span)) {
    return undefined;
  }
  const flags = (span.traceFlags & 0xff).toString(16).padStart(2, "0");
  return {
    traceparent: `00-${span.traceId}-${span.spanId}-${flags}`.toLowerCase(),
    tracestate: span.traceState?.serialize() ?? "",
  };
}

/** Runs a function in the given trace context, and never in that of whoever happened to open the stream. */
export async function withTrace<T>({ traceparent, tracestate }: TraceContext, run: () => Promise<T>): Promise<T> {
  const api = await openTelemetry();
  if (!api) {
    return run();
  }
  const [, traceId = "", spanId = "", flags = ""] = traceparent.split("-");
  const span = { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true };
  const context = api.isSpanContextValid(span)
    ? api.trace.setSpanContext(api.ROOT_CONTEXT, { ...span, traceState: api.createTraceState(tracestate) })
    : api.ROOT_CONTEXT;
  return api.context.with(context, run);
}
