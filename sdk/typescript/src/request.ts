// Describes a call, and writes its address and its body.

import { isUint8Array } from "node:util/types";

import { snakeCase } from "./casing.js";
import { invalid } from "./errors.js";
import type { CallOptions, Data } from "./types.js";

/** fetch restarts its time-out with each piece that it sends, so a slow upload needs small ones. */
const MAX_PIECE = 1 << 20;

export type Method = "GET" | "POST" | "PUT" | "PATCH" | "DELETE";

export interface Call extends CallOptions {
  method: Method;
  /** Below `/v1`. */
  route: string;
  /** Names are camelCase. An array repeats its parameter. */
  query?: object;
  headers?: Record<string, string>;
  /** Sent as it is. */
  json?: unknown;
  /** A function gives the body anew for each attempt. A stream can be sent only once. */
  body?: Data | (() => Data);
  /** What makes it safe to send again. By default a `POST` gets a key, and all else is safe. */
  repeat?: "safe" | "never";
}

/** A template tag for routes, in which each value stays one segment. */
export function route(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(segment));
}

function segment(value: string): string {
  // fetch resolves dots, even escaped ones, and would call the parent's route.
  if (typeof value !== "string" || ["", ".", ".."].includes(value)) {
    throw invalid(`${JSON.stringify(value)} is not an id or a name`);
  }
  return encodeURIComponent(value);
}

export function target({ route, query = {} }: Call): string {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query) as [string, unknown][]) {
    for (const item of [value ?? []].flat() as string[]) parameters.append(snakeCase(name), item);
  }
  return `/v1${route}${parameters.size > 0 ? "?" : ""}${parameters.toString()}`;
}

export function labelQuery(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`);
}

export function jsonText(json: unknown): string {
  return JSON.stringify(json, (name, value: unknown) => {
    // JSON would make it null, which means no limit.
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw invalid(`\`${name}\` must be a finite number, not ${value}`);
    }
    return value;
  });
}

export function isStream(body: Call["body"]): body is AsyncIterable<Uint8Array | string> {
  return typeof body === "object" && body !== null && Symbol.asyncIterator in body;
}

export function isSmall(data: Data): data is string | Uint8Array {
  return (typeof data === "string" || isUint8Array(data)) && data.length <= MAX_PIECE;
}

/** fetch would send any other value as text, such as `[object Object]`. */
export function checked(data: Data): Data {
  const isWhole = typeof data === "string" || data instanceof Blob || isUint8Array(data);
  if (isWhole || isStream(data)) return data;
  throw invalid("the data must be a string, a Uint8Array, a Blob or an async iterable");
}

/** Any data as pieces of bytes, none of them empty or large. */
export async function* pieces(data: Data): AsyncGenerator<Uint8Array> {
  const source = data instanceof Blob ? data.stream() : isStream(data) ? data : [data];
  for await (const piece of source as AsyncIterable<Uint8Array | string>) {
    const bytes = typeof piece === "string" ? Buffer.from(piece) : piece;
    if (!isUint8Array(bytes)) throw invalid("a stream must yield strings or Uint8Arrays");
    for (let at = 0; at < bytes.length; at += MAX_PIECE) yield bytes.subarray(at, at + MAX_PIECE);
  }
}
