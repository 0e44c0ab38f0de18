import { ErrorReason, type Turn } from "../gen/copilotd/v1/index.js";

/** gRPC's status codes. */
export enum Code {
  CANCELLED = 1,
  UNKNOWN = 2,
  INVALID_ARGUMENT = 3,
  DEADLINE_EXCEEDED = 4,
  NOT_FOUND = 5,
  ALREADY_EXISTS = 6,
  PERMISSION_DENIED = 7,
  RESOURCE_EXHAUSTED = 8,
  FAILED_PRECONDITION = 9,
  ABORTED = 10,
  OUT_OF_RANGE = 11,
  UNIMPLEMENTED = 12,
  INTERNAL = 13,
  UNAVAILABLE = 14,
  DATA_LOSS = 15,
  UNAUTHENTICATED = 16,
}

/** A call or a turn has failed. */
export class CopilotdError extends Error {
  override readonly name = "CopilotdError";
  readonly code: Code;
  /** The cause, for a program. UNSPECIFIED when the error is not the daemon's, or its reason is newer than this library. */
  readonly reason: ErrorReason;
  /** Set when the same request may succeed later: how long to wait first. */
  readonly retryAfterMs: number | undefined;
  /** The turn, when it is one that failed, was aborted or has an answer that the schema refuses. */
  readonly turn: Turn | undefined;

  constructor(
    code: Code,
    message: string,
    details: { reason?: ErrorReason; retryAfterMs?: number; turn?: Turn; cause?: unknown } = {},
  ) {
    super(message, details);
    this.code = code;
    this.reason = details.reason ?? ErrorReason.UNSPECIFIED;
    this.retryAfterMs = details.retryAfterMs;
    this.turn = details.turn;
  }
}

/** The caller's token function has failed, so the daemon has refused nothing. */
export class TokenError extends CopilotdError {
  constructor(cause: unknown) {
    super(Code.UNAUTHENTICATED, `the token function failed: ${messageOf(cause)}`, { cause });
  }
}

/** The caller has closed what the call needs. */
export class ClosedError extends CopilotdError {
  constructor(what: string) {
    super(Code.CANCELLED, `the ${what} is closed`);
  }
}

export function hasCode(error: unknown, ...codes: Code[]): error is CopilotdError {
  return error instanceof CopilotdError && codes.includes(error.code);
}

/** The text of whatever was thrown. It never throws, and is never empty. */
export function messageOf(thrown: unknown): string {
  try {
    const message: unknown = thrown instanceof Error ? thrown.message || thrown.name : thrown;
    return String(message) || "an error with no message";
  } catch {
    return "an error that cannot be shown as text";
  }
}
