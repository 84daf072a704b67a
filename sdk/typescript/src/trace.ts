// Follows a sandbox's trace: its commands, lookups and requests, with their verdicts.

import { type Api, withQuery } from "./api.js";
import { fromWire } from "./casing.js";
import { NotFound, ignore } from "./errors.js";
import { follow } from "./events.js";
import { route } from "./request.js";
import type { CallOptions, SandboxInfo, Schemas, TraceEvent } from "./types.js";

export interface TraceOptions extends CallOptions {
  verdict?: Schemas["Verdict"] | undefined;
  toolCallId?: string | undefined;
  commandId?: string | undefined;
  /** Only events with a higher `seq`. */
  after?: number | undefined;
}

/** @internal */
export async function* followTrace(
  api: Api,
  sandboxId: string,
  options: TraceOptions,
): AsyncGenerator<TraceEvent> {
  const sandbox = route`/sandboxes/${sandboxId}`;
  // A stream also ends cleanly when a proxy or the daemon stops.
  const isDeleted = async () => {
    const call = withQuery("GET", sandbox, { signal: options.signal });
    const info = await api.value<SandboxInfo>(call).catch(ignore(NotFound));
    return !info || info.state === "deleted";
  };
  const trace = `${sandbox}/trace`;
  const rest = { ...options };
  for await (const { data } of follow(api, withQuery("GET", trace, options), isDeleted)) {
    const event = fromWire<TraceEvent>(JSON.parse(data));
    rest.after = event.seq;
    yield event;
  }
  // More may have happened between the stream's end and the delete. A purge leaves nothing to read.
  yield* (await api.list<TraceEvent>(trace, rest).catch(ignore(NotFound))) ?? [];
}
