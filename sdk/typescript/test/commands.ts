import { deepEqual, equal, match, ok, rejects } from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { getEventListeners } from "node:events";
import { test } from "node:test";

import { CommandFailed, CommandLost, Conflict, Sandbox } from "caisson-sandbox";

import { box, collect, eventually } from "./support/world.js";

const ended = (toolCallId: string) =>
  eventually(async () => {
    return (await box.commands()).find(
      (it) => it.toolCallId === toolCallId && it.state !== "running",
    );
  });

test("a command gives its output and exit code, and has no input by default", async () => {
  const result = await box.run("cat; echo $my_Name $PWD; echo oops >&2; exit 3", {
    env: { my_Name: "é" },
    cwd: "/tmp",
  });
  deepEqual([result.stdout, result.stderr, result.exitCode], ["é /tmp\n", "oops\n", 3]);
  equal((await box.run(["echo", "$HOME; 'x'"])).stdout, "$HOME; 'x'\n");
});

test("check throws with the result, and a guest's escape codes stay text", async () => {
  await rejects(box.run("printf '\\033[2Jbad' >&2; exit 2", { check: true }), (error) => {
    ok(error instanceof CommandFailed);
    equal(error.message, "the command exited with 2: \\x1b[2Jbad");
    return error.result.stderr === "\x1b[2Jbad";
  });
  await rejects(box.run("sleep 1000", { timeoutSeconds: 1, check: true }), /the command timed out/);
});

test("callbacks get output while the command runs, in whole characters", async () => {
  const seen = { stdout: "", stderr: "" };
  const script =
    "printf 'a\\303'; until [ -e /tmp/go ]; do sleep 0.02; done; printf '\\251'; echo e >&2";
  const result = await box.run(script, {
    onStdout: (text) => ((seen.stdout += text), box.files.write("/tmp/go", "")),
    onStderr: (text) => (seen.stderr += text),
  });
  deepEqual(seen, { stdout: "aé", stderr: "e\n" });
  equal(result.stdout, "aé");
});

test("input can be text, bytes or a stream, and need not be read", async () => {
  const bytes = randomBytes(100_000);
  const digest = (data: string | Buffer) => `${createHash("md5").update(data).digest("hex")}  -\n`;
  const stream = async function* () {
    yield* ["é", "", bytes];
  };
  for (const [stdin, whole] of [
    ["é", "é"],
    ["é".repeat(70_000), "é".repeat(70_000)],
    [bytes, bytes],
    [new Blob([bytes]), bytes],
    [new Uint8Array(), ""],
    [stream(), Buffer.concat([Buffer.from("é"), bytes])],
  ] as const) {
    equal((await box.run("md5sum", { stdin })).stdout, digest(whole));
  }
  const endless = async function* () {
    for (;;) yield bytes;
  };
  equal((await box.run("head -c 10 | wc -c", { stdin: endless() })).stdout.trim(), "10");
});

test("a background command takes writes in order, also from a second handle", async () => {
  const cat = await box.start("cat");
  await Promise.all([cat.write("a"), cat.write(Uint8Array.of(0xff)), cat.write("c")]);
  const again = box.command(cat.id);
  await Promise.all([again.write("d"), again.closeStdin()]);
  const output = Buffer.concat((await collect(cat.output())).map((it) => it.data));
  deepEqual(output, Buffer.from("a\xffcd", "latin1"));
  deepEqual(await cat.read("stdout", { offset: 1 }), output.subarray(1));
  const [last] = await collect(cat.output({ from: { stdout: 3 } }));
  deepEqual(last, { stream: "stdout", offset: 3, data: Buffer.from("d") });
  await rejects(cat.write("late"), Conflict);
  await cat.kill();
});

test("a signal reaches the command, and leaving its block kills it", async () => {
  const trapping = await box.start("trap 'exit 7' TERM; echo ready; sleep 1000 & wait");
  for await (const { data } of trapping.output()) if (data.includes(10)) break;
  await trapping.signal("TERM");
  equal((await trapping.wait()).exitCode, 7);
  {
    await using sleeper = await box.start("sleep 1000", { toolCallId: "block" });
    await rejects(sleeper.wait({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
    equal((await sleeper.info()).state, "running");
  }
  equal((await ended("block")).signal, 9);
});

test("a run that is broken off kills its command", async () => {
  const reason = new Error("enough");
  const isReason = (error: unknown) => error === reason;
  const run = (toolCallId: string, options: object) =>
    box.run("echo; sleep 1000", { toolCallId, ...options });

  const late = new AbortController();
  await rejects(run("late", { signal: late.signal, onStdout: () => late.abort(reason) }), isReason);
  const early = new AbortController();
  const starting = run("early", { signal: early.signal });
  early.abort(reason);
  await rejects(starting, isReason);
  await rejects(run("callback", { onStdout: () => Promise.reject(reason) }), isReason);
  const failing = async function* () {
    yield "a";
    throw reason;
  };
  await rejects(run("input", { stdin: failing() }), isReason);
  for (const id of ["late", "early", "callback", "input"]) equal((await ended(id)).signal, 9, id);

  await rejects(run("never", { signal: AbortSignal.abort(reason) }), isReason);
  ok((await box.commands()).every((it) => it.toolCallId !== "never"));
});

test("a run that ends leaves its children alone, and no listener on its signal", async () => {
  const { signal } = new AbortController();
  const { stdout } = await box.run("sleep 1000 >/dev/null 2>&1 & echo $!", { signal });
  await box.run(`kill ${stdout}`, { check: true });
  equal(getEventListeners(signal, "abort").length, 0);
});

test("a command whose sandbox is deleted is lost", async () => {
  const doomed = await Sandbox.create();
  await rejects(doomed.run("echo; sleep 1000", { onStdout: () => doomed.delete() }), (error) => {
    ok(error instanceof CommandLost, String(error));
    match(error.message, /was lost: .*deleted/);
    return true;
  });
});
