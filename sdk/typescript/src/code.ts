// The code interpreter: code that keeps its variables from one call to the next.

import { type Api, withJson } from "./api.js";
import { fromWire } from "./casing.js";
import { endedEarly, events } from "./events.js";
import { Transient } from "./failures.js";
import { type Call, route } from "./request.js";
import type { TextCallbacks } from "./run.js";
import type { CallOptions, CodeResult, Schemas } from "./types.js";

/** What a result holds of each output and of displays, as for one that the daemon gathers. */
const MAX_TEXT = 1 << 20;
const MAX_DISPLAYS = 64 << 20;

export type CodeOptions = Omit<Schemas["NewCode"], "code"> & CallOptions & TextCallbacks;

type CodeEvent =
  | { type: "started" }
  | { type: "stdout" | "stderr"; data: string }
  | { type: "result"; data: CodeResult["results"][number] }
  | ({ type: "error" } & Schemas["CodeError"]);

/** @internal */
export async function runCode(api: Api, sandboxId: string, code: string, options: CodeOptions) {
  const { onStdout, onStderr, ...rest } = options;
  const call = withJson("POST", route`/sandboxes/${sandboxId}/code`, { ...rest, code });
  if (!onStdout && !onStderr && !options.signal) return api.value<CodeResult>(call);
  try {
    // Hanging up on a stream interrupts just this code. With a key, the daemon would not stream.
    return await followed(api, { ...call, repeat: "never" }, { onStdout, onStderr });
  } catch (failure) {
    options.signal?.throwIfAborted();
    throw failure instanceof Transient ? failure.error : failure;
  }
}

async function followed(api: Api, call: Call, callbacks: TextCallbacks): Promise<CodeResult> {
  const text = { stdout: "", stderr: "" };
  const results = [];
  let error = null;
  let [displayed, truncated] = [0, false];
  for await (const { event: name, data: json } of events(api, call)) {
    if (name === "end") {
      const end = fromWire<CodeResult>(JSON.parse(json));
      truncated ||= end.truncated;
      return { ...end, ...text, results, error: end.error ?? error, truncated };
    }
    const event = JSON.parse(json) as CodeEvent;
    if (event.type === "stdout" || event.type === "stderr") {
      const room = MAX_TEXT - text[event.type].length;
      truncated ||= event.data.length > room;
      text[event.type] += event.data.slice(0, room);
      await (event.type === "stdout" ? callbacks.onStdout : callbacks.onStderr)?.(event.data);
    } else if (event.type === "result") {
      displayed += json.length;
      if (displayed <= MAX_DISPLAYS) results.push(event.data);
      else truncated = true;
    } else if (event.type === "error") {
      error = { name: event.name, value: event.value, traceback: event.traceback };
    }
  }
  throw endedEarly();
}
