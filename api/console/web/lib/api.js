// Calls the daemon that served this page.

import { dropSession, keepSession, session } from "./session.js";

/** @typedef {{ signal?: AbortSignal | undefined, body?: unknown }} Options */

const ROOT = new URL("../../", import.meta.url);
/** The pages read every second. With this parent, which is not sampled, that sends OpenTelemetry no span. */
const UNSAMPLED = `00-${"1".repeat(32)}-${"1".repeat(16)}-00`;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isNotFound = (error) => error instanceof ApiError && error.status === 404;

/**
 * A tag for a route's template, which escapes each value.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {string} path */
export const apiUrl = (path) => new URL(`v1${path}`, ROOT);

/**
 * @param {URL} url
 * @param {RequestInit} request
 * @param {string} [token]
 */
async function exchange(url, request, token) {
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  if (request.method === "GET") headers.set("traceparent", UNSAMPLED);
  const response = await fetch(url, {
    ...request,
    headers,
    cache: "no-store",
    redirect: "error",
  }).catch(() => {
    request.signal?.throwIfAborted();
    throw new ApiError(
      0,
      `The daemon at ${ROOT.host} does not answer. Check that \`caisson serve\` is running.`,
    );
  });
  if (response.ok) return response;
  const isProblem = response.headers.get("content-type") === "application/problem+json";
  const detail = isProblem
    ? (await response.json()).detail
    : `The answer was ${response.status} ${response.statusText}.`;
  throw new ApiError(response.status, detail);
}

/**
 * @param {string} method
 * @param {string} path under `/v1`
 * @param {Options} options
 */
export async function send(method, path, { signal, body } = {}) {
  const token = session()?.token;
  try {
    const request = {
      method,
      signal: signal ?? null,
      body: body === undefined ? null : JSON.stringify(body),
    };
    return await exchange(apiUrl(path), request, token);
  } catch (error) {
    if (error instanceof ApiError && error.status === 401 && token && token === session()?.token) {
      dropSession(error.message);
    }
    throw error;
  }
}

/**
 * @template T
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export const get = async (path, signal) => (await send("GET", path, { signal })).json();

/**
 * @template T
 * @param {string} path
 * @param {unknown} body
 * @returns {Promise<T>}
 */
export const post = async (path, body = {}) => (await send("POST", path, { body })).json();

/**
 * Every page of a list.
 * @template T
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @returns {Promise<T[]>}
 */
export async function list(path, signal) {
  /** @type {{ items: T[], next: string | null }} */
  let page = await get(path, signal);
  const pages = [page.items];
  while (page.next) {
    page = await get(path + (path.includes("?") ? "&" : "?") + route`after=${page.next}`, signal);
    pages.push(page.items);
  }
  return pages.flat();
}

const SESSION = new URL("console/session", ROOT);

/** @param {string} code */
export async function signInWithCode(code) {
  keepSession(await (await exchange(SESSION, { method: "POST", body: code })).json());
}

/**
 * The token is sent once, and is not kept.
 * @param {string} token
 */
export async function signInWithToken(token) {
  if (!/^[!-~]+$/.test(token))
    throw new Error("A token is printable ASCII, with no spaces. Copy it again.");
  const issued = await exchange(apiUrl("/console/codes"), { method: "POST" }, token);
  await signInWithCode((await issued.json()).code);
}

export async function signOut() {
  const token = session()?.token;
  dropSession();
  await exchange(SESSION, { method: "DELETE", keepalive: true }, token);
}
