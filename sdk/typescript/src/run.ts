// Starts commands, and runs one to its end.
//
// Every command is started in the background. So its id is known, an abort can kill it, and no
// request has to last as long as the command does.

import { undoneOnAbort } from "./abort.js";
import { type Api, withJson } from "./api.js";
import { Command, type WaitOptions } from "./command.js";
import { Conflict, ignore } from "./errors.js";
import { checked, route } from "./request.js";
import type { CallOptions, CommandInfo, Data, Schemas } from "./types.js";

/** Longer input is sent apart, since the request that starts a command has a limit. */
const MAX_INLINE_INPUT = 64 << 10;
/** How long an aborted run tries to kill its command, if the daemon is away. */
const KILL_MS = 10_000;

/** A line for `/bin/sh -c`, or a program and its arguments, which no shell reads. */
export type CommandLine = string | readonly string[];

export type StartOptions = Omit<Schemas["NewCommand"], "argv" | "shell" | "background"> &
  CallOptions;

export interface TextCallbacks {
  /** Called with each piece of stdout as it comes. If it returns a promise, the next one waits. */
  onStdout?: ((text: string) => unknown) | undefined;
  /** The same, for stderr. */
  onStderr?: ((text: string) => unknown) | undefined;
}

export interface RunOptions extends Omit<StartOptions, "stdin">, WaitOptions, TextCallbacks {
  /** The whole of its input; none by default. */
  stdin?: Data | undefined;
}

/** @internal */
export function start(api: Api, sandboxId: string, line: CommandLine, options: StartOptions) {
  const { signal, ...rest } = options;
  const fields = { ...rest, [Array.isArray(line) ? "argv" : "shell"]: line, background: true };
  const make = async () => {
    const call = withJson("POST", route`/sandboxes/${sandboxId}/commands`, fields);
    const { id } = await api.value<CommandInfo>(call);
    return new Command(api, sandboxId, id, typeof rest.stdin === "string" ? undefined : 0);
  };
  return undoneOnAbort(signal, make, (command) => command.kill());
}

/** @internal */
export async function run(api: Api, sandboxId: string, line: CommandLine, options: RunOptions) {
  const { stdin = "", check, onStdout, onStderr, ...rest } = options;
  checked(stdin);
  const inline = typeof stdin === "string" && stdin.length <= MAX_INLINE_INPUT ? stdin : undefined;
  const command = await start(api, sandboxId, line, { ...rest, stdin: inline });

  const stop = new AbortController();
  const onAbort = () => stop.abort(options.signal?.reason);
  options.signal?.addEventListener("abort", onAbort);
  const each = { signal: stop.signal, traceparent: options.traceparent };
  if (inline === undefined) feed(command, stdin, each).catch((error: unknown) => stop.abort(error));
  try {
    options.signal?.throwIfAborted();
    if (onStdout ?? onStderr) await deliver(command, { onStdout, onStderr }, each);
  } catch (error) {
    stop.abort(error);
  }
  try {
    return await command.wait({ ...each, check });
  } finally {
    options.signal?.removeEventListener("abort", onAbort);
    // The cause of the abort matters more than a failure to kill.
    if (stop.signal.aborted)
      await command.kill({ signal: AbortSignal.timeout(KILL_MS) }).catch(() => {});
    stop.abort();
  }
}

async function feed(command: Command, stdin: Data, options: CallOptions): Promise<void> {
  // A command may rightly end without reading its input.
  await command.write(stdin, options).catch(ignore(Conflict));
  await command.closeStdin(options);
}

async function deliver(
  command: Command,
  { onStdout, onStderr }: TextCallbacks,
  options: CallOptions,
) {
  const sink = (callback: TextCallbacks["onStdout"]) => {
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return async (data?: Uint8Array) => {
      const text = decoder.decode(data, { stream: data !== undefined });
      if (text) await callback?.(text);
    };
  };
  const sinks = { stdout: sink(onStdout), stderr: sink(onStderr) };
  for await (const { stream, data } of command.output(options)) await sinks[stream](data);
  await sinks.stdout();
  await sinks.stderr();
}
