// A sandbox: one microVM, and all that can be done with it.

import { undoneOnAbort } from "./abort.js";
import { type Api, type Page, withJson, withQuery } from "./api.js";
import { Client } from "./client.js";
import { type CodeOptions, runCode } from "./code.js";
import { Command } from "./command.js";
import { NotFound, ignore } from "./errors.js";
import { Files } from "./files.js";
import { Policy } from "./policy.js";
import { type Call, labelQuery, route } from "./request.js";
import { type CommandLine, type RunOptions, type StartOptions, run, start } from "./run.js";
import type { LabelFilter } from "./snapshots.js";
import { type TraceOptions, followTrace } from "./trace.js";
import type {
  CallOptions,
  Change,
  CodeResult,
  CommandInfo,
  SandboxInfo,
  Schemas,
  SnapshotInfo,
  TraceEvent,
} from "./types.js";
import { Urls } from "./urls.js";

export interface GetOptions extends CallOptions {
  /** The daemon to use; by default, the one that the command line would find. */
  client?: Client | undefined;
}

export type CreateOptions = Schemas["NewSandbox"] & GetOptions;
export type ListOptions = GetOptions & LabelFilter & { state?: Schemas["SandboxState"] };
export type ForkOptions = Omit<Schemas["Fork"], "count"> & CallOptions;

export interface DeleteOptions extends CallOptions {
  /** Removes its trace and its commands' output too. */
  purge?: boolean | undefined;
  /** Gives up what it has written to its volumes. */
  discard?: boolean | undefined;
}

export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly client: Client;
  readonly files: Files;
  readonly policy: Policy;
  readonly urls: Urls;
  /** As of the last call that described it. `refresh` asks again. */
  info: SandboxInfo;
  readonly #api: Api;
  readonly #route: string;

  /** Creates a sandbox that is ready for a command. It reaches nothing unless `policy` says so. */
  static create({
    client = new Client(),
    signal,
    ...fields
  }: CreateOptions = {}): Promise<Sandbox> {
    const make = async () =>
      new Sandbox(client, await client.api.value(withJson("POST", "/sandboxes", fields)));
    return undoneOnAbort(signal, make, (box) => box.delete());
  }

  /** An existing sandbox, by its id or name. */
  static async get(
    id: string,
    { client = new Client(), ...options }: GetOptions = {},
  ): Promise<Sandbox> {
    const call = withQuery("GET", route`/sandboxes/${id}`, options);
    return new Sandbox(client, await client.api.value(call));
  }

  static async list({ client = new Client(), labels, ...options }: ListOptions = {}): Promise<
    Sandbox[]
  > {
    const query = { ...options, label: labelQuery(labels) };
    const all = await client.api.list<SandboxInfo>("/sandboxes", query);
    return all.map((info) => new Sandbox(client, info));
  }

  private constructor(client: Client, info: SandboxInfo) {
    this.id = info.id;
    this.info = info;
    this.client = client;
    this.#api = client.api;
    this.#route = route`/sandboxes/${info.id}`;
    this.files = new Files(client.api, info.id);
    this.policy = new Policy(client.api, info.id);
    this.urls = new Urls(client.api, info.id);
  }

  /** Runs a command to its end. An exit code other than 0 is no error. An abort kills it. */
  run(command: CommandLine, options: RunOptions = {}): Promise<CommandInfo> {
    return run(this.#api, this.id, command, options);
  }

  /** Starts a command in the background. Unless `stdin` is given, its input stays open. */
  start(command: CommandLine, options: StartOptions = {}): Promise<Command> {
    return start(this.#api, this.id, command, options);
  }

  /** A command that was started earlier, by any client. */
  command(id: string): Command {
    return new Command(this.#api, this.id, id);
  }

  /** Its commands, without their output and denials. */
  commands(options: CallOptions = {}): Promise<CommandInfo[]> {
    return this.#api.list(`${this.#route}/commands`, options);
  }

  /** Runs code as a notebook's cell: variables stay, and charts come back as data. */
  runCode(code: string, options: CodeOptions = {}): Promise<CodeResult> {
    return runCode(this.#api, this.id, code, options);
  }

  /** Saves its disk, memory and processes. */
  snapshot(options: Schemas["NewSnapshot"] & CallOptions = {}): Promise<SnapshotInfo> {
    return this.#api.value(withJson("POST", `${this.#route}/snapshots`, options));
  }

  /** Copies it, with its memory and processes. `await using` deletes all the copies. */
  fork(count = 1, { signal, ...options }: ForkOptions = {}): Promise<Sandbox[] & AsyncDisposable> {
    const make = async () => {
      const call = withJson("POST", `${this.#route}/fork`, { ...options, count });
      const { items } = await this.#api.value<Page<SandboxInfo>>(call);
      const forks = items.map((info) => new Sandbox(this.client, info));
      const all = [...forks];
      const deleteAll = async () => void (await Promise.all(all.map((fork) => fork.delete())));
      return Object.assign(forks, { [Symbol.asyncDispose]: deleteAll });
    };
    return undoneOnAbort(signal, make, (forks) => forks[Symbol.asyncDispose]());
  }

  /** Goes back to a snapshot; by default, to the last suspend or checkpoint. */
  rollback(snapshot?: string | SnapshotInfo, options: CallOptions = {}): Promise<SandboxInfo> {
    const id = typeof snapshot === "object" ? snapshot.id : snapshot;
    return this.#describe(
      withJson("POST", `${this.#route}/rollback`, { ...options, snapshot: id }),
    );
  }

  /** The files that changed `since` a snapshot, or else since it was created. */
  changes(options: { since?: string; path?: string } & CallOptions = {}): Promise<Change[]> {
    return this.#api.list(`${this.#route}/changes`, options);
  }

  /** What it has done so far: commands, lookups and requests, with their verdicts. */
  trace(options: TraceOptions = {}): Promise<TraceEvent[]> {
    return this.#api.list(`${this.#route}/trace`, options);
  }

  /** The same, and then each new event, until the sandbox is deleted. */
  followTrace(options: TraceOptions = {}): AsyncGenerator<TraceEvent> {
    return followTrace(this.#api, this.id, options);
  }

  /** Marks it, for good, as having read untrusted content. That narrows its policy. */
  taint(reason?: string, options: CallOptions = {}): Promise<SandboxInfo> {
    return this.#describe(withJson("POST", `${this.#route}/taint`, { ...options, reason }));
  }

  usage(options: CallOptions = {}): Promise<Schemas["Usage"]> {
    return this.#api.value(withQuery("GET", `${this.#route}/usage`, options));
  }

  refresh(options: CallOptions = {}): Promise<SandboxInfo> {
    return this.#describe(withQuery("GET", this.#route, options));
  }

  /** Changes its name, labels or lifetime. `null` clears one. */
  update(options: Schemas["SandboxUpdate"] & CallOptions): Promise<SandboxInfo> {
    return this.#describe(withJson("PATCH", this.#route, options));
  }

  /** Stops its processors. A command or a file call wakes it. */
  pause(options: CallOptions = {}): Promise<SandboxInfo> {
    return this.#describe(withQuery("POST", `${this.#route}/pause`, options));
  }

  /** Saves it to disk and frees its memory. A command or a file call wakes it. */
  suspend(options: CallOptions = {}): Promise<SandboxInfo> {
    return this.#describe(withQuery("POST", `${this.#route}/suspend`, options));
  }

  resume(options: Schemas["Resume"] & CallOptions = {}): Promise<SandboxInfo> {
    return this.#describe(withJson("POST", `${this.#route}/resume`, options));
  }

  /** Deletes it, unless it is gone already. Its snapshots and its trace stay. */
  async delete(options: DeleteOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", this.#route, options)).catch(ignore(NotFound));
  }

  /** Deletes it at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.delete();
  }

  async #describe(call: Call): Promise<SandboxInfo> {
    return (this.info = await this.#api.value<SandboxInfo>(call));
  }
}
