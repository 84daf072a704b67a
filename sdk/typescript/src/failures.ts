// Says why one attempt at a call failed, and whether another could do better.

import type { Endpoint } from "./discovery.js";
import { type CaissonError, DaemonUnreachable, fromProblem } from "./errors.js";
import type { Schemas } from "./types.js";

/**
 * - `unsent`: no daemon took the connection.
 * - `broken`: the connection broke, so the call may have been carried out.
 * - `slow`: fetch gave up waiting for the answer, by default after 300 s. The call goes on.
 * - `busy`: the daemon, or a proxy before it, asks for another try.
 */
type Kind = "unsent" | "broken" | "slow" | "busy";

/** A failure that may pass. Callers of the SDK see only its `error`. */
export class Transient extends Error {
  constructor(
    readonly kind: Kind,
    readonly error: CaissonError,
    readonly retryAfterMs = 0,
  ) {
    super(error.message);
  }
}

const UNSENT = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_TIMEOUT)$/;
const TLS = /CERT|SSL|TLS|UNABLE_TO_/;

/** For what fetch, or reading a body from it, has thrown. */
export function ofConnection(thrown: unknown, { base }: Endpoint): Transient | CaissonError {
  let root = thrown as NodeJS.ErrnoException;
  while (root.cause instanceof Error) root = root.cause;
  const code = root.code ?? "";
  const why = root.message.trim() || code;
  const error = (message: string) => new DaemonUnreachable(message, { cause: thrown });

  if (UNSENT.test(code)) {
    const message = `cannot reach the daemon at ${base}: ${why}; is \`caisson serve\` running?`;
    return new Transient("unsent", error(message));
  }
  if (TLS.test(code)) {
    return error(
      `TLS with the daemon at ${base} failed: ${why}; its URL must have a name in its certificate, ` +
        "and NODE_EXTRA_CA_CERTS can name the issuer. For a daemon without TLS, start the URL with http://",
    );
  }
  if (root.name === "HTTPParserError") {
    return error(
      `${base} does not speak plain HTTP; for a daemon with TLS, start the URL with https://`,
    );
  }
  if (why === "unexpected redirect")
    return error(`${base} answered with a redirect; is it caisson?`);
  if (why === "bad port") return error(`fetch refuses the port of ${base}; serve on another one`);
  const kind = code === "UND_ERR_HEADERS_TIMEOUT" ? "slow" : "broken";
  return new Transient(kind, error(`the connection to the daemon at ${base} broke: ${why}`));
}

/** For an answer that is no success. */
export async function ofResponse(
  response: Response,
  { base, tokenSource }: Endpoint,
): Promise<Transient | CaissonError> {
  const { status, headers } = response;
  const retryAfterMs = 1000 * Number(headers.get("retry-after")) || 0;
  if (!headers.get("content-type")?.startsWith("application/problem+json")) {
    await response.body?.cancel();
    const error = new DaemonUnreachable(`${base} answered ${status}; is it caisson, and running?`);
    return [502, 503, 504].includes(status) ? new Transient("busy", error, retryAfterMs) : error;
  }
  const problem = (await response.json()) as Schemas["Problem"];
  if (problem.code === "unauthorized") {
    problem.detail =
      `the daemon at ${base} refused the token from ${tokenSource} (${problem.detail}); use ` +
      "the file `token` in its data folder, or a token from `caisson key create`";
  }
  return ofProblem(problem, retryAfterMs);
}

export function ofProblem(problem: Schemas["Problem"], retryAfterMs = 0): Transient | CaissonError {
  const error = fromProblem(problem);
  return problem.code === "unavailable" ? new Transient("busy", error, retryAfterMs) : error;
}
