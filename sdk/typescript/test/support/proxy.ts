// A TCP proxy before the daemon, which breaks connections as a bad network would.

import { once } from "node:events";
import { type AddressInfo, type Socket, connect, createServer } from "node:net";

import { Client, type ClientOptions } from "caisson-sandbox";

import { daemon } from "./world.js";

/** Applies to a request whose first line matches. */
interface Fault {
  request: RegExp;
  /** How many bytes of the answer, or of the request, pass before the cut. */
  answerBytes?: () => number;
  requestBytes?: number;
  times: number;
}

export class Proxy {
  /** The head of each request. */
  readonly heads: string[] = [];
  cuts = 0;
  readonly #faults: Fault[] = [];
  readonly #open = new Set<Socket>();
  readonly #server = createServer({ noDelay: true }, (socket) => this.#relay(socket));

  static async start(): Promise<Proxy> {
    const proxy = new Proxy();
    await once(proxy.#server.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  client(options: ClientOptions = {}): Client {
    const { port } = this.#server.address() as AddressInfo;
    return new Client({ url: `127.0.0.1:${port}`, token: daemon.token, ...options });
  }

  /** The daemon carries the call out, and its answer never arrives. */
  loseAnswer(request: RegExp, times = 1): void {
    this.cutAnswer(request, () => 0, times);
  }

  cutAnswer(request: RegExp, answerBytes: () => number, times = Infinity): void {
    this.#faults.push({ request, answerBytes, times });
  }

  cutRequest(request: RegExp, requestBytes: number, times = 1): void {
    this.#faults.push({ request, requestBytes, times });
  }

  cutAll(): void {
    for (const socket of this.#open) socket.destroy();
  }

  [Symbol.dispose](): void {
    this.#server.close();
    this.cutAll();
  }

  #relay(client: Socket): void {
    const upstream = connect({ host: "127.0.0.1", port: +new URL(daemon.url).port, noDelay: true });
    const left = { request: Infinity, answer: Infinity };
    const pass = (way: keyof typeof left, to: Socket, piece: Buffer) => {
      if (to.writableEnded) return;
      to.write(piece.subarray(0, left[way]));
      left[way] -= piece.length;
      if (left[way] >= 0) return;
      this.cuts++;
      to.end(() => (client.destroy(), upstream.destroy()));
    };
    client.on("data", (piece) => {
      const head = /^[A-Z]+ \/v1\/.*?\r\n\r\n/s.exec(piece.toString("latin1"))?.[0];
      if (head) {
        this.heads.push(head);
        const fault = this.#faults.find(
          (it) => it.times > 0 && it.request.test(head.split("\r")[0]!),
        );
        if (fault) fault.times--;
        left.request = fault?.requestBytes ?? Infinity;
        left.answer = fault?.answerBytes?.() ?? Infinity;
      }
      pass("request", upstream, piece);
    });
    upstream.on("data", (piece) => pass("answer", client, piece));
    this.#open.add(client);
    client.on("error", () => {}).on("close", () => (this.#open.delete(client), upstream.destroy()));
    upstream.on("error", () => {}).on("close", () => client.end());
  }
}
