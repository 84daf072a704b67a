import { deepEqual, equal, rejects } from "node:assert/strict";
import { test } from "node:test";

import { DaemonUnreachable, Sandbox } from "caisson-sandbox";

import { Proxy } from "../support/proxy.js";

test("code keeps its state, streams, is interrupted by an abort, and never runs twice", async () => {
  using proxy = await Proxy.start();
  await using box = await Sandbox.create({ image: "code", client: proxy.client() });
  await box.runCode("runs = 0");
  proxy.loseAnswer(/code/);
  await box.runCode("runs += 1");
  proxy.cutAnswer(/code/, () => 400, 1);
  await rejects(
    box.runCode("runs += 1; print('x' * 1000)", { onStdout: () => {} }),
    DaemonUnreachable,
  );
  equal(proxy.cuts, 2);

  const stop = new AbortController();
  const endless = "import time; print('go', flush=True); time.sleep(1e6)";
  const aborted = box.runCode(endless, { signal: stop.signal, onStdout: () => stop.abort() });
  await rejects(aborted, { name: "AbortError" });
  deepEqual((await box.runCode("runs")).results, [{ "text/plain": "2" }]);

  const display = "display({'application/json': {'snake_case': 1}}, raw=True)";
  for (const code of [`print('é'); ${display}; 6 * 7`, "1 / 0", "print('x' * 2_000_000)"]) {
    let streamed = "";
    const followed = await box.runCode(code, { onStdout: (text) => (streamed += text) });
    const whole = await box.runCode(code);
    const gist = (it: typeof whole) => [it.stdout, it.results, it.error?.name, it.truncated];
    deepEqual(gist(followed), gist(whole));
    equal(streamed.slice(0, whole.stdout.length), whole.stdout);
    if (code.includes(display))
      deepEqual(whole.results[0], { "application/json": { snake_case: 1 } });
  }
});
