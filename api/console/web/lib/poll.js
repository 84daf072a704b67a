// Keeps a page live. It asks again and again, and holds no stream open: a browser has only six
// connections to a host for all of its tabs, and three tabs with two streams each would stall them all.

import { h, redraw } from "./dom.js";
import { errorNotice } from "./widgets.js";

/** A tab that nobody looks at asks this much less often. */
const HIDDEN_FACTOR = 10;

/**
 * Runs `task` now, and again `milliseconds` after each run, until `signal` fires.
 * `problem` shows why the last run failed, and `refresh` cuts the pause short.
 * @param {AbortSignal} signal
 * @param {number} milliseconds
 * @param {() => Promise<unknown>} task
 */
export function poll(signal, milliseconds, task) {
  const problem = h("div");
  let wake = () => {};
  let isDue = false;
  const refresh = () => {
    isDue = true;
    wake();
  };
  const loop = async () => {
    while (!signal.aborted) {
      isDue = false;
      await task().then(
        () => redraw(problem),
        (error) => signal.aborted || redraw(problem, errorNotice(error)),
      );
      if (isDue) continue;
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(resolve, milliseconds * (document.hidden ? HIDDEN_FACTOR : 1));
      });
    }
  };
  document.addEventListener("visibilitychange", refresh, { signal });
  queueMicrotask(loop);
  return { problem, refresh };
}
