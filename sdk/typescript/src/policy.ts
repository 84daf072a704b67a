// A sandbox's network policy. Its fields are spelled as in a policy file.

import { type Api, withJson, withQuery } from "./api.js";
import { route } from "./request.js";
import type { CallOptions, PolicyChange, PolicySpec, Schemas, TraceEvent } from "./types.js";

export class Policy {
  readonly #api: Api;
  readonly #route: string;

  /** @internal */
  constructor(api: Api, sandboxId: string) {
    this.#api = api;
    this.#route = route`/sandboxes/${sandboxId}/policy`;
  }

  get(options: CallOptions = {}): Promise<PolicySpec> {
    return this.#api.raw(withQuery("GET", this.#route, options));
  }

  /** Replaces it, for open connections too. */
  set(policy: PolicySpec, options: CallOptions = {}): Promise<PolicySpec> {
    return this.#api.raw({ ...withJson("PUT", this.#route, options), json: policy });
  }

  /** Adds rules or grants, such as those that `remedy` gives. */
  add(change: PolicyChange, options: CallOptions = {}): Promise<PolicySpec> {
    return this.#api.raw({ ...withJson("PATCH", this.#route, options), json: change });
  }

  /** The narrowest policy that covers what the sandbox has done. */
  learned(options: CallOptions = {}): Promise<Schemas["Learned"]> {
    return this.#api.value(withQuery("GET", `${this.#route}/learned`, options));
  }

  /** The narrowest change that would allow what was denied, if there is one. */
  async remedy(denial: TraceEvent, options: CallOptions = {}): Promise<PolicyChange | undefined> {
    const call = withQuery("GET", `${this.#route}/remedy`, { ...options, seq: denial.seq });
    return (await this.#api.value<Schemas["Remedy"]>(call)).change ?? undefined;
  }
}
