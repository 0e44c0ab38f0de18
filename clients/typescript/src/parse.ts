import { prettifyError, safeParseAsync, type $ZodType, type $ZodTypes, type output } from "zod/v4/core";
import { parseJson } from "./json.js";

/** Parses JSON text into what the schema gives, and rounds no integer on the way. */
export async function parseAs<S extends $ZodType>(schema: S, text: string): Promise<output<S>> {
  const parsed = await safeParseAsync(schema, await fit(schema, parseJson(text)));
  if (!parsed.success) {
    throw new TypeError(prettifyError(parsed.error), { cause: parsed.error });
  }
  return parsed.data;
}

class RoundingError extends RangeError {}

/**
 * JSON has one sort of number and Zod has two. This makes each integer the sort that the schema wants in its place, and
 * returns the very same value when nothing has to change. Every other mismatch is left for Zod to report.
 */
async function fit(schema: $ZodType | null | undefined, value: unknown): Promise<unknown> {
  if (!schema || value === null || typeof value === "string" || typeof value === "boolean") {
    return value;
  }
  const { def } = (schema as $ZodTypes)._zod;
  switch (def.type) {
    case "bigint":
      return toBigInt(value);
    case "number":
      return toNumber(value);
    case "literal":
      return def.values.find((literal) => typeof literal === "bigint" && literal === toBigInt(value)) ?? value;
    case "object":
      return fitMembers(value, (key) => (Object.hasOwn(def.shape, key) ? def.shape[key] : def.catchall));
    case "record":
      return fitMembers(value, () => def.valueType);
    case "array":
      return fitMembers(value, () => def.element);
    case "tuple":
      return fitMembers(value, (index) => def.items[Number(index)] ?? def.rest);
    case "union":
      return fitUnion(def.options, value);
    case "intersection":
      return fit(def.right, await fit(def.left, value));
    case "pipe":
      return fit(def.in._zod.def.type === "transform" ? def.out : def.in, value);
    case "lazy":
      return fit(def.getter(), value);
    default:
      return "innerType" in def ? fit(def.innerType, value) : value;
  }
}

function toBigInt(value: unknown): unknown {
  if (typeof value !== "number") {
    return value;
  }
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new RoundingError(`${value} is not an exact integer; write all of its digits`);
  }
  return Number.isInteger(value) ? BigInt(value) : value;
}

function toNumber(value: unknown): unknown {
  if (typeof value !== "bigint") {
    return value;
  }
  const number = Number(value);
  if (!Number.isFinite(number) || BigInt(number) !== value) {
    throw new RoundingError(
      `${value.toString()} would be rounded as a number; its field needs z.int64() or z.bigint()`,
    );
  }
  return number;
}

async function fitMembers(value: unknown, schemaOf: (key: string) => $ZodType | null | undefined): Promise<unknown> {
  if (typeof value !== "object" || value === null) {
    return value;
  }
  const members: [string, unknown][] = [];
  let changed = false;
  for (const [key, member] of Object.entries(value)) {
    const fitted = await fit(schemaOf(key), member);
    changed ||= fitted !== member;
    members.push([key, fitted]);
  }
  if (!changed) {
    return value;
  }
  return Array.isArray(value) ? members.map(([, member]) => member) : Object.fromEntries(members);
}

async function fitUnion(options: readonly $ZodType[], value: unknown): Promise<unknown> {
  const candidates: { option: $ZodType; fitted: unknown }[] = [];
  let rounding: RoundingError | undefined;
  for (const option of options) {
    try {
      candidates.push({ option, fitted: await fit(option, value) });
    } catch (error) {
      if (!(error instanceof RoundingError)) {
        throw error;
      }
      rounding = error;
    }
  }
  // Trying an option runs its refinements an extra time, so it is done only when the choice matters.
  if (rounding || candidates.some(({ fitted }) => fitted !== value)) {
    for (const { option, fitted } of candidates) {
      if ((await safeParseAsync(option, fitted)).success) {
        return fitted;
      }
    }
  }
  if (rounding) {
    throw rounding;
  }
  return value;
}
