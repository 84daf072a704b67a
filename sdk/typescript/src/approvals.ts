// Requests that a rule with `ask` holds until somebody answers.

import { type Api, withJson, withQuery } from "./api.js";
import { fromWire } from "./casing.js";
import { follow } from "./events.js";
import { route } from "./request.js";
import type { Approval, CallOptions, Schemas } from "./types.js";

export interface ApprovalFilter extends CallOptions {
  sandboxId?: string | undefined;
}

export type AnswerOptions = Omit<Schemas["ApprovalAnswer"], "decision"> & CallOptions;

export class Approvals {
  readonly #api: Api;

  /** @internal */
  constructor(api: Api) {
    this.#api = api;
  }

  list(options: ApprovalFilter = {}): Promise<Approval[]> {
    return this.#api.list("/approvals", options);
  }

  /** Each request that waits, now or later, once. It goes on until you leave the loop. */
  async *follow(options: ApprovalFilter = {}): AsyncGenerator<Approval> {
    // A new connection is told again of all that wait.
    const expiries = new Map<string, number>();
    for await (const { event, data } of follow(
      this.#api,
      withQuery("GET", "/approvals", options),
    )) {
      const approval = fromWire<Approval>(JSON.parse(data));
      if (event === "ended" || expiries.has(approval.id)) continue;
      for (const [id, expiry] of expiries) {
        if (expiry < Date.parse(approval.createdAt)) expiries.delete(id);
      }
      expiries.set(approval.id, Date.parse(approval.expiresAt));
      yield approval;
    }
  }

  /** Lets it pass. With the scope `host`, so do the sandbox's later requests to that host. */
  allow(id: string, options: AnswerOptions = {}): Promise<void> {
    return this.#answer(id, "allow", options);
  }

  deny(id: string, options: AnswerOptions = {}): Promise<void> {
    return this.#answer(id, "deny", options);
  }

  async #answer(id: string, decision: Schemas["Decision"], options: AnswerOptions): Promise<void> {
    await this.#api.value(withJson("POST", route`/approvals/${id}`, { ...options, decision }));
  }
}
