// The shapes that answers take: one value, the pages of a list, bytes, and a stream of bytes.

import { text } from "node:stream/consumers";

import { fromWire, toWire } from "./casing.js";
import { type Body, Connection } from "./connection.js";
import { DaemonUnreachable, fromProblem } from "./errors.js";
import { Transient } from "./failures.js";
import type { Call, Method } from "./request.js";
import type { CallOptions } from "./types.js";

/** A guest decides how large its files are, so what is read into memory has a limit. */
const DEFAULT_MAX_BYTES = 256 << 20;

export interface ReadOptions extends CallOptions {
  /** The most to read into memory; 256 MiB by default. More throws `TooLarge`. */
  maxBytes?: number | undefined;
}

/** @internal A caller's options. Those that are not `CallOptions` are the request's fields. */
type Options = CallOptions & (object | Record<string, unknown>);

/** @internal */
export interface Page<T> {
  items: T[];
  next?: string | null;
}

/** @internal A call whose fields are a query. */
export function withQuery<O extends Options>(method: Method, route: string, options: O): Call {
  const { signal, traceparent, ...query } = options;
  return { method, route, query, signal, traceparent };
}

/** @internal A call whose fields are a JSON body. */
export function withJson<O extends Options>(method: Method, route: string, options: O): Call {
  const { signal, traceparent, ...fields } = options;
  return { method, route, json: toWire(fields), signal, traceparent };
}

/** @internal */
export class Api extends Connection {
  /** The answer, with the field names of the wire. */
  raw<T>(call: Call): Promise<T> {
    return this.send(call, parsed) as Promise<T>;
  }

  async value<T = void>(call: Call): Promise<T> {
    return fromWire<T>(await this.raw(call));
  }

  /** The items of every page. */
  async list<T>(route: string, options: Options): Promise<T[]> {
    const pages: T[][] = [];
    for (let asked: Options = options; ;) {
      const page = await this.value<Page<T>>(withQuery("GET", route, asked));
      pages.push(page.items);
      if (!page.next) return pages.flat();
      asked = { ...options, after: page.next };
    }
  }

  bytes<O extends ReadOptions>(route: string, options: O): Promise<Uint8Array> {
    const { maxBytes = DEFAULT_MAX_BYTES, ...rest } = options;
    return this.send(withQuery("GET", route, rest), async (body) => {
      const pieces = [];
      let length = 0;
      for await (const piece of body) {
        length += piece.length;
        if (length > maxBytes) {
          const detail = `it has more than ${maxBytes} bytes; raise \`maxBytes\`, or stream it`;
          throw fromProblem({ code: "too_large", status: 413, detail });
        }
        pieces.push(piece);
      }
      return Buffer.concat(pieces);
    });
  }

  /** The answer as it comes. It cannot be resumed, so a break is an error. */
  async *stream(call: Call): AsyncGenerator<Uint8Array> {
    try {
      yield* await this.send(call, (body) => body);
    } catch (failure) {
      call.signal?.throwIfAborted();
      throw failure instanceof Transient ? failure.error : failure;
    }
  }
}

async function parsed(body: Body, headers: Headers): Promise<unknown> {
  const whole = await text(body);
  if (whole === "") return undefined;
  const type = headers.get("content-type");
  if (type?.startsWith("application/json")) return JSON.parse(whole);
  throw new DaemonUnreachable(
    `the answer is ${type ?? "untyped"}, not JSON; is the server caisson?`,
  );
}
