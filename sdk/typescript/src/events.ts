// Server-sent events, followed across broken connections.

import { type EventSourceMessage, createParser } from "eventsource-parser";

import type { Api } from "./api.js";
import { Backoff } from "./backoff.js";
import { DaemonUnreachable } from "./errors.js";
import { Transient, ofProblem } from "./failures.js";
import type { Call } from "./request.js";
import type { Schemas } from "./types.js";

/** A connection that lasted this long worked, even if it carried no event. */
const HEALTHY_MS = 1000;

/** The events of one connection. Only whole events are given, and an `error` event is thrown. */
export async function* events(api: Api, call: Call): AsyncGenerator<EventSourceMessage> {
  const headers = { ...call.headers, accept: "text/event-stream" };
  const body = await api.send({ ...call, headers }, (body) => body);
  const ready: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (event) => ready.push(event) });
  const decoder = new TextDecoder();
  for await (const piece of body) {
    parser.feed(decoder.decode(piece, { stream: true }));
    for (const event of ready.splice(0)) {
      call.signal?.throwIfAborted();
      if (event.event === "error") throw ofProblem(JSON.parse(event.data) as Schemas["Problem"]);
      yield event;
    }
  }
}

/**
 * The same, but asks again from the last event's id whenever the stream ends. It stops when its
 * reader does, or when a stream has ended cleanly and `isOver` says so.
 */
export async function* follow(
  api: Api,
  call: Call,
  isOver?: () => Promise<boolean>,
): AsyncGenerator<EventSourceMessage> {
  const headers = { ...call.headers };
  let backoff = new Backoff(api.retrySeconds);
  for (;;) {
    const began = performance.now();
    let hasWorked = false;
    try {
      for await (const event of events(api, { ...call, headers })) {
        if (event.id) headers["last-event-id"] = event.id;
        hasWorked = true;
        yield event;
      }
      if (await isOver?.()) return;
      throw endedEarly();
    } catch (failure) {
      call.signal?.throwIfAborted();
      if (!(failure instanceof Transient)) throw failure;
      if (hasWorked || performance.now() - began > HEALTHY_MS)
        backoff = new Backoff(api.retrySeconds);
      await backoff.pause(failure, call.signal);
    }
  }
}

export function endedEarly(): Transient {
  return new Transient("broken", new DaemonUnreachable("the daemon's stream ended early"));
}
