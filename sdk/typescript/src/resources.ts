// What sandboxes are made from and use: images, secrets and volumes.

import { type Api, withJson, withQuery } from "./api.js";
import { labelQuery, route } from "./request.js";
import type { LabelFilter } from "./snapshots.js";
import type { CallOptions, Schemas } from "./types.js";

export class Images {
  readonly #api: Api;

  /** @internal */
  constructor(api: Api) {
    this.#api = api;
  }

  /** Makes an image `from` a registry's, or from a `snapshot`. */
  create(options: Schemas["NewImage"] & CallOptions): Promise<Schemas["ImageInfo"]> {
    return this.#api.value(withJson("POST", "/images", options));
  }

  list(options: CallOptions = {}): Promise<Schemas["ImageInfo"][]> {
    return this.#api.list("/images", options);
  }

  async delete(name: string, options: CallOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", route`/images/${name}`, options));
  }
}

export class Secrets {
  readonly #api: Api;

  /** @internal */
  constructor(api: Api) {
    this.#api = api;
  }

  /** Stores a credential that the gateway adds to requests. No guest sees it. */
  async set(name: string, options: Schemas["NewSecret"] & CallOptions): Promise<void> {
    await this.#api.value(withJson("PUT", route`/secrets/${name}`, options));
  }

  list(options: CallOptions = {}): Promise<Schemas["SecretInfo"][]> {
    return this.#api.list("/secrets", options);
  }

  async delete(name: string, options: CallOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", route`/secrets/${name}`, options));
  }
}

export class Volumes {
  readonly #api: Api;

  /** @internal */
  constructor(api: Api) {
    this.#api = api;
  }

  /** Makes a disk that outlives sandboxes. */
  create(
    name: string,
    options: Omit<Schemas["NewVolume"], "name"> & CallOptions = {},
  ): Promise<Schemas["VolumeInfo"]> {
    return this.#api.value(withJson("POST", "/volumes", { ...options, name }));
  }

  list({ labels, ...options }: LabelFilter = {}): Promise<Schemas["VolumeInfo"][]> {
    return this.#api.list("/volumes", { ...options, label: labelQuery(labels) });
  }

  async delete(name: string, options: CallOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", route`/volumes/${name}`, options));
  }
}
