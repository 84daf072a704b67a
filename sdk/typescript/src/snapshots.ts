// Stored snapshots. `Sandbox.snapshot` takes one, and an id or a name stands for it.

import { type Api, type ReadOptions, withQuery } from "./api.js";
import { labelQuery, route } from "./request.js";
import type { CallOptions, SnapshotInfo } from "./types.js";

export interface LabelFilter extends CallOptions {
  /** Only those that have all these labels. */
  labels?: Record<string, string> | undefined;
}

export interface PatchOptions extends ReadOptions {
  /** An earlier snapshot; by default, the sandbox's creation. */
  since?: string | undefined;
}

export class Snapshots {
  readonly #api: Api;

  /** @internal */
  constructor(api: Api) {
    this.#api = api;
  }

  list({ labels, ...options }: LabelFilter = {}): Promise<SnapshotInfo[]> {
    return this.#api.list("/snapshots", { ...options, label: labelQuery(labels) });
  }

  async get(id: string, options: CallOptions = {}): Promise<SnapshotInfo> {
    return this.#api.value(withQuery("GET", route`/snapshots/${id}`, options));
  }

  async delete(id: string, options: CallOptions = {}): Promise<void> {
    await this.#api.value(withQuery("DELETE", route`/snapshots/${id}`, options));
  }

  /** Reads one of its files, without starting a sandbox. */
  async read(id: string, path: string, options: ReadOptions = {}): Promise<Uint8Array> {
    return this.#api.bytes(route`/snapshots/${id}/files`, { ...options, path });
  }

  /** What changed in a folder, as `git apply` takes it. */
  async patch(id: string, path: string, options: PatchOptions = {}): Promise<Uint8Array> {
    return this.#api.bytes(route`/snapshots/${id}/patch`, { ...options, path });
  }
}
