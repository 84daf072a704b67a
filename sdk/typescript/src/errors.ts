// What the SDK throws. An aborted call rejects with its signal's reason instead.

import type { CommandInfo, ErrorCode, Schemas } from "./types.js";

/** How much of a failed command's stderr its error quotes. */
const QUOTED_CHARACTERS = 1000;

export class CaissonError extends Error {
  override name = this.constructor.name;
}

/** No daemon was found, it is down, or the connection to it broke for good. */
export class DaemonUnreachable extends CaissonError {}

/** A command that was run with `check` did not exit with 0. */
export class CommandFailed extends CaissonError {
  constructor(readonly result: CommandInfo) {
    const ending = result.timedOut ? "timed out" : `exited with ${String(result.exitCode)}`;
    const denied = result.denials.slice(0, 3).map((it) => `\ndenied: ${it.host} (${it.reason})`);
    const stderr = result.stderr.slice(-QUOTED_CHARACTERS).trim();
    super(printable(`the command ${ending}${stderr && `: ${stderr}`}${denied.join("")}`));
  }
}

/** A command has no exit code, because its sandbox failed, was rolled back or was deleted. */
export class CommandLost extends CaissonError {
  constructor(readonly result: CommandInfo) {
    super(printable(`the command ${result.id} was lost: ${result.error ?? "its end is unknown"}`));
  }
}

/** The daemon no longer has a part of a command's output. */
export class OutputDropped extends CaissonError {
  constructor(
    readonly stream: "stdout" | "stderr",
    readonly from: number,
    /** The offset at which the output goes on. */
    readonly to: number,
  ) {
    super(
      `bytes ${from} to ${to} of ${stream} were dropped before they were read; follow a command ` +
        "from its start, or raise limits.output_mib in the daemon's configuration",
    );
  }
}

/** The daemon refused a call. `detail` names the cause and the remedy. */
export class APIError extends CaissonError {
  readonly code: ErrorCode;
  readonly status: number;
  readonly detail: string;

  constructor({ code, status, detail }: Problem) {
    super(printable(detail));
    this.code = code;
    this.status = status;
    this.detail = detail;
  }
}

export class InvalidRequest extends APIError {}
export class InvalidPolicy extends InvalidRequest {}
export class Unauthorized extends APIError {}
export class Forbidden extends APIError {}
export class NotFound extends APIError {}
export class Conflict extends APIError {}
export class SandboxFailed extends Conflict {}
export class TooLarge extends APIError {}
export class LimitReached extends APIError {}
export class Unavailable extends APIError {}

type Problem = Pick<Schemas["Problem"], "code" | "status" | "detail">;

const CLASSES: Partial<Record<ErrorCode, typeof APIError>> = {
  invalid_request: InvalidRequest,
  invalid_policy: InvalidPolicy,
  unauthorized: Unauthorized,
  forbidden: Forbidden,
  not_found: NotFound,
  conflict: Conflict,
  sandbox_failed: SandboxFailed,
  too_large: TooLarge,
  limit_reached: LimitReached,
  unavailable: Unavailable,
};

/** @internal */
export function fromProblem(problem: Problem): APIError {
  return new (CLASSES[problem.code] ?? APIError)(problem);
}

/** @internal Bad input that is refused before it is sent. */
export function invalid(detail: string): APIError {
  return fromProblem({ code: "invalid_request", status: 400, detail });
}

/** @internal For `catch`: passes on every error but those of one class. */
export function ignore(kind: typeof APIError): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof kind)) throw error;
  };
}

/** A message may quote a guest, and ends up on a terminal. */
function printable(text: string): string {
  return text.replace(
    /[^\P{Cc}\n\t]/gu,
    (it) => `\\x${it.charCodeAt(0).toString(16).padStart(2, "0")}`,
  );
}
