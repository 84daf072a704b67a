// The pauses between the attempts at one call.

import { setTimeout } from "node:timers/promises";

import type { Transient } from "./failures.js";

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;

export class Backoff {
  #leftMs: number;
  #pauseMs = FIRST_PAUSE_MS;

  /** Only the pauses count toward `seconds`, so a long call can be taken up again many times. */
  constructor(seconds: number) {
    this.#leftMs = seconds * 1000;
  }

  /** Waits until the next attempt is due, or throws the failure's error if none is left. */
  async pause(failure: Transient, signal: AbortSignal | undefined): Promise<void> {
    if (failure.kind === "slow") return;
    if (!(this.#leftMs > 0)) throw failure.error;
    const wanted = Math.max(failure.retryAfterMs, this.#pauseMs * (0.5 + Math.random() / 2));
    const ms = Math.min(wanted, this.#leftMs);
    this.#leftMs -= ms;
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
    await setTimeout(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
  }
}
