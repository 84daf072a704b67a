// Fields are camelCase here and snake_case on the wire. Policies, and maps such as `env` and
// `labels`, are passed as they are.

import { VERBATIM_FIELDS } from "./generated/verbatim.js";

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

function camelCase(name: string): string {
  return name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

export function toWire(value: unknown): unknown {
  return renamed(value, snakeCase);
}

export function fromWire<T>(value: unknown): T {
  return renamed(value, camelCase) as T;
}

function renamed(value: unknown, rename: (name: string) => string): unknown {
  if (Array.isArray(value)) return value.map((item) => renamed(item, rename));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, field]) => [
      rename(name),
      VERBATIM_FIELDS.has(snakeCase(name)) ? field : renamed(field, rename),
    ]),
  );
}
