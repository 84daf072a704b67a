// The API's requests and answers, by their names in the OpenAPI document.

import type { components } from "./generated/schema.js";

/** Every type of the API, such as `Schemas["HostInfo"]`. */
export type Schemas = components["schemas"];

export type Approval = Schemas["Approval"];
export type Change = Schemas["Change"];
export type CodeResult = Schemas["CodeResult"];
export type CommandInfo = Schemas["CommandInfo"];
export type ErrorCode = Schemas["Code"];
export type FileInfo = Schemas["FileInfo"];
export type PolicyChange = Schemas["PolicyChange"];
export type PolicySpec = Schemas["PolicySpec"];
export type SandboxInfo = Schemas["SandboxInfo"];
export type SnapshotInfo = Schemas["SnapshotInfo"];
export type TraceEvent = Schemas["Event"];
export type UrlInfo = Schemas["UrlInfo"];

/** What every call takes. */
export interface CallOptions {
  /** Stops the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** A W3C trace context: the parent of the daemon's spans for this call. */
  traceparent?: string | undefined;
}

/** What can be sent as a file or as input. Text is sent as UTF-8. */
export type Data = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;
