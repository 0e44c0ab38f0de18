import type { DescMessage, MessageShape } from "@bufbuild/protobuf";
import { SessionService, TurnSchema, type Overflow, type Turn } from "../gen/copilotd/v1/index.js";
import { decode, defaultHeartbeatMs, type Connection } from "./connection.js";
import { Backoff } from "./retry.js";

/** Reads the whole of a message that came with an Overflow. */
export function readOverflow<D extends DescMessage>(
  connection: Connection,
  schema: D,
  sessionId: string,
  { overflowId }: Overflow,
  signal: AbortSignal,
  backoff = new Backoff(connection.policy),
): Promise<MessageShape<D>> {
  return backoff.retry(async () => {
    const requests = [{ sessionId, overflowId }];
    const responses = connection.stream(SessionService.method.readOverflow, requests, signal, () => defaultHeartbeatMs);
    const chunks = [];
    for await (const { chunk } of responses) {
      chunks.push(chunk);
    }
    return decode(schema, Buffer.concat(chunks));
  }, signal);
}

export async function wholeTurn(connection: Connection, turn: Turn, signal: AbortSignal): Promise<Turn> {
  return turn.overflow ? await readOverflow(connection, TurnSchema, turn.sessionId, turn.overflow, signal) : turn;
}
