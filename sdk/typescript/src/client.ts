// One daemon, with one token, and what it holds beside sandboxes.

import { Api } from "./api.js";
import { Approvals } from "./approvals.js";
import type { ClientOptions } from "./connection.js";
import { invalid } from "./errors.js";
import type { Method } from "./request.js";
import { Images, Secrets, Volumes } from "./resources.js";
import { Snapshots } from "./snapshots.js";
import type { CallOptions } from "./types.js";

export interface RequestOptions extends CallOptions {
  query?: Record<string, string | number | boolean | string[] | undefined>;
  json?: unknown;
}

export class Client {
  readonly approvals: Approvals;
  readonly images: Images;
  readonly secrets: Secrets;
  readonly snapshots: Snapshots;
  readonly volumes: Volumes;
  /** @internal */
  readonly api: Api;

  /** The daemon is looked for at the first call. A client needs no closing. */
  constructor(options: ClientOptions = {}) {
    this.api = new Api(options);
    this.approvals = new Approvals(this.api);
    this.images = new Images(this.api);
    this.secrets = new Secrets(this.api);
    this.snapshots = new Snapshots(this.api);
    this.volumes = new Volumes(this.api);
  }

  /** Calls any JSON route below `/v1`, such as `/hosts`. Fields have their names on the wire. */
  async request<T = unknown>(
    method: Method,
    route: string,
    options: RequestOptions = {},
  ): Promise<T> {
    if (!route.startsWith("/"))
      throw invalid(`the route ${JSON.stringify(route)} must start with /`);
    return this.api.raw({ ...options, method, route });
  }
}
