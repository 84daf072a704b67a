// Sends calls to the daemon, and sends them again where that is safe.

import { randomUUID } from "node:crypto";

import { Backoff } from "./backoff.js";
import { type DaemonOptions, type Endpoint, findDaemon } from "./discovery.js";
import { CaissonError, DaemonUnreachable, NotFound } from "./errors.js";
import { Transient, ofConnection, ofResponse } from "./failures.js";
import { type Call, isSmall, isStream, jsonText, pieces, target } from "./request.js";
import type { Data } from "./types.js";

const DEFAULT_RETRY_SECONDS = 60;
/** How often a call is sent to an address from which no daemon has answered yet. */
const FIRST_CONTACT_ATTEMPTS = 4;

export interface ClientOptions extends DaemonOptions {
  /** How long a call waits for a daemon that is busy or away; 60 by default. */
  retrySeconds?: number | undefined;
  /** The W3C trace context of calls that give none. A function is asked at each call. */
  traceparent?: string | (() => string | undefined) | undefined;
  /** Used in place of the global `fetch`. */
  fetch?: ((url: string, init: RequestInit) => Promise<Response>) | undefined;
}

/** A successful answer's body. It can be read once. */
export type Body = AsyncGenerator<Uint8Array>;

export class Connection {
  readonly retrySeconds: number;
  readonly #options: ClientOptions;
  readonly #env = { ...process.env };
  #endpoint: Endpoint | undefined;
  #hasAnswered = false;

  constructor(options: ClientOptions) {
    this.#options = options;
    this.retrySeconds = options.retrySeconds ?? DEFAULT_RETRY_SECONDS;
  }

  /** Sends the call and reads its answer. If the answer breaks off, `read` runs again on a new one. */
  async send<T>(call: Call, read: (body: Body, headers: Headers) => T | Promise<T>): Promise<T> {
    const headers = this.#headers(call);
    const body = call.json === undefined ? call.body : jsonText(call.json);
    const isRepeatable = call.repeat !== "never" && !isStream(body);
    const backoff = new Backoff(this.retrySeconds);
    let mayHaveRun = false;
    for (let attempt = 1; ; attempt++) {
      try {
        const answer = await this.#attempt(
          call,
          headers,
          typeof body === "function" ? body() : body,
        );
        return await read(answer.body, answer.headers);
      } catch (failure) {
        call.signal?.throwIfAborted();
        // An earlier attempt deleted it, and the answer was lost.
        if (mayHaveRun && call.method === "DELETE" && failure instanceof NotFound)
          return undefined as T;
        if (!(failure instanceof Transient)) throw failure;
        mayHaveRun ||= failure.kind !== "unsent";
        const isKnown = this.#hasAnswered || failure.kind === "slow";
        if (!isKnown && (!mayHaveRun || attempt >= FIRST_CONTACT_ATTEMPTS)) throw failure.error;
        if (!isRepeatable && (mayHaveRun || isStream(body))) throw failure.error;
        await backoff.pause(failure, call.signal);
      }
    }
  }

  #headers(call: Call): Headers {
    const headers = new Headers(call.headers);
    const usual = this.#options.traceparent;
    const traceparent = call.traceparent ?? (typeof usual === "function" ? usual() : usual);
    if (traceparent) headers.set("traceparent", traceparent);
    if (call.json !== undefined) headers.set("content-type", "application/json");
    if (call.body !== undefined) headers.set("content-type", "application/octet-stream");
    if (call.method === "POST" && !call.repeat) headers.set("idempotency-key", randomUUID());
    return headers;
  }

  async #attempt(call: Call, headers: Headers, data: Data | undefined) {
    const path = target(call);
    const endpoint = await this.#find();
    headers.set("authorization", `Bearer ${endpoint.token}`);
    let sourceFailure: { error: unknown } | undefined;
    async function* watched(source: Data) {
      try {
        yield* pieces(source);
      } catch (error) {
        sourceFailure = { error };
        throw error;
      }
    }
    const init: RequestInit = {
      method: call.method,
      headers,
      body: data === undefined || isSmall(data) ? data : watched(data),
      signal: call.signal,
      duplex: "half",
      // The token goes to no other address. With any other value, fetch also keeps a whole upload
      // in memory.
      redirect: "error",
      window: null,
    };
    let refusal;
    try {
      const response = await (this.#options.fetch ?? fetch)(endpoint.base + path, init);
      this.#hasAnswered ||= response.ok || response.status === 503;
      if (response.ok) return { body: bodyOf(response, endpoint), headers: response.headers };
      refusal = await ofResponse(response, endpoint);
    } catch (error) {
      throw sourceFailure ? sourceFailure.error : ofConnection(error, endpoint);
    }
    throw refusal;
  }

  /** A local daemon that has restarted may have another port. */
  async #find(): Promise<Endpoint> {
    const known = this.#endpoint;
    if (known && (await known.isCurrent())) return known;
    try {
      return (this.#endpoint = await findDaemon(this.#options, this.#env));
    } catch (error) {
      if (!known || !(error instanceof CaissonError)) throw error;
      const message = `the daemon at ${known.base} has ended; start it again with \`caisson serve\``;
      throw new Transient("unsent", new DaemonUnreachable(message, { cause: error }));
    }
  }
}

async function* bodyOf(response: Response, endpoint: Endpoint): Body {
  try {
    for await (const piece of response.body ?? []) yield piece as Uint8Array;
  } catch (error) {
    throw ofConnection(error, endpoint);
  }
}
