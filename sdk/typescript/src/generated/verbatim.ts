// Generated from the OpenAPI document by `make sdk-types`. Do not edit.

export const VERBATIM_FIELDS: ReadonlySet<string> = new Set([
  "allow",
  "args",
  "change",
  "env",
  "grants",
  "labels",
  "metadata",
  "parameters",
  "permissions",
  "policy",
  "results"
]);
