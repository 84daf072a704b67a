// URLs by which a browser reaches a server in a sandbox.

import { type Api, withJson, withQuery } from "./api.js";
import { route } from "./request.js";
import type { CallOptions, Schemas, UrlInfo } from "./types.js";

export type UrlOptions = Omit<Schemas["NewUrl"], "port"> & CallOptions;

export class Urls {
  readonly #api: Api;
  readonly #route: string;

  /** @internal */
  constructor(api: Api, sandboxId: string) {
    this.#api = api;
    this.#route = route`/sandboxes/${sandboxId}/urls`;
  }

  create(port: number, options: UrlOptions = {}): Promise<UrlInfo> {
    return this.#api.value(withJson("POST", this.#route, { ...options, port }));
  }

  list(options: CallOptions = {}): Promise<UrlInfo[]> {
    return this.#api.list(this.#route, options);
  }

  /** Ends a URL, and the connections that it has open. */
  async revoke(id: string, options: CallOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", this.#route + route`/${id}`, options));
  }
}
