// A command that runs in the background: its output, its input, its signals and its end.

import { type Api, type ReadOptions, withJson, withQuery } from "./api.js";
import { CommandFailed, CommandLost, Conflict, NotFound, OutputDropped, ignore } from "./errors.js";
import { follow } from "./events.js";
import { checked, pieces, route } from "./request.js";
import type { CallOptions, CommandInfo, Data } from "./types.js";

/** How long one request waits for a command's end: less than fetch and most proxies would. */
const WAIT_SECONDS = 25;

export type StreamName = "stdout" | "stderr";

/** A piece of a command's output. */
export interface Output {
  stream: StreamName;
  /** Where in that stream `data` begins. */
  offset: number;
  /** The exact bytes. A piece may end in the middle of a character. */
  data: Uint8Array;
}

export interface OutputOptions extends CallOptions {
  /** The offsets at which to begin; 0 by default. */
  from?: { stdout?: number; stderr?: number };
}

export interface WaitOptions extends CallOptions {
  /** Throws `CommandFailed` unless the exit code is 0. */
  check?: boolean | undefined;
}

export class Command implements AsyncDisposable {
  readonly id: string;
  readonly #api: Api;
  readonly #route: string;
  /** How much input it has been given, if that is known. It makes a write safe to send again. */
  #inputOffset: number | undefined;
  #lastWrite: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(api: Api, sandboxId: string, id: string, inputOffset?: number) {
    this.id = id;
    this.#api = api;
    this.#route = route`/sandboxes/${sandboxId}/commands/${id}`;
    this.#inputOffset = inputOffset;
  }

  /** Its state, its output so far, and what it was denied. */
  info(options: CallOptions = {}): Promise<CommandInfo> {
    return this.#api.value(withQuery("GET", this.#route, options));
  }

  /** Waits for its end. An abort ends only the wait. */
  async wait({ check, ...options }: WaitOptions = {}): Promise<CommandInfo> {
    const call = withQuery("GET", this.#route, { ...options, wait: WAIT_SECONDS });
    for (;;) {
      const result = await this.#api.value<CommandInfo>(call);
      if (result.state === "running") continue;
      if (result.state === "lost") throw new CommandLost(result);
      if (check && result.exitCode !== 0) throw new CommandFailed(result);
      return result;
    }
  }

  /** Its output as it comes, until it ends. A broken connection loses no byte and repeats none. */
  async *output({ from, ...options }: OutputOptions = {}): AsyncGenerator<Output> {
    const reached = { stdout: from?.stdout ?? 0, stderr: from?.stderr ?? 0 };
    const call = withQuery("GET", `${this.#route}/events`, { ...options, encoding: "base64" });
    call.headers = { "last-event-id": `${reached.stdout}:${reached.stderr}` };
    for await (const { event: stream, data: json } of follow(this.#api, call)) {
      if (stream === "exit") return;
      if (stream !== "stdout" && stream !== "stderr") continue;
      const { offset, data: base64 } = JSON.parse(json) as { offset: number; data: string };
      if (offset !== reached[stream]) throw new OutputDropped(stream, reached[stream], offset);
      const data = Buffer.from(base64, "base64");
      reached[stream] += data.length;
      yield { stream, offset, data };
    }
  }

  /** The exact bytes of one stream, as far as they have come. */
  read(stream: StreamName, options: ReadOptions & { offset?: number } = {}): Promise<Uint8Array> {
    return this.#api.bytes(this.#route + route`/${stream}`, options);
  }

  /** Gives it input, and returns once the guest has taken that. Writes keep their order. */
  write(data: Data, options: CallOptions = {}): Promise<void> {
    return this.#inTurn(async () => {
      for await (const body of pieces(checked(data))) {
        options.signal?.throwIfAborted();
        const offset = this.#inputOffset;
        const call = withQuery("POST", `${this.#route}/stdin`, { ...options, offset });
        // If this fails, it is unknown how much of it was taken.
        this.#inputOffset = undefined;
        await this.#api.value({ ...call, body, repeat: offset === undefined ? "never" : "safe" });
        if (offset !== undefined) this.#inputOffset = offset + body.byteLength;
      }
    });
  }

  /** Ends its input, after all earlier writes. */
  closeStdin(options: CallOptions = {}): Promise<void> {
    const call = withQuery("POST", `${this.#route}/stdin`, { ...options, close: true });
    return this.#inTurn(() => this.#api.value({ ...call, repeat: "safe" }));
  }

  /** Sends a signal, such as `"TERM"` or `15`, to its process group. */
  signal(name: string | number, options: CallOptions = {}): Promise<void> {
    const call = withJson("POST", `${this.#route}/signal`, options);
    return this.#api.value({ ...call, json: { signal: name } });
  }

  /** Ends it and all its descendants. It may have ended already. */
  async kill(options: CallOptions = {}): Promise<void> {
    await this.signal("KILL", options).catch(ignore(Conflict)).catch(ignore(NotFound));
  }

  /** Kills it at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const done = this.#lastWrite.then(write);
    this.#lastWrite = done.catch(() => {});
    return done;
  }
}
