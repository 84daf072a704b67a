import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";

import { Client, DaemonUnreachable, Sandbox, Unavailable } from "caisson-sandbox";
import { Agent } from "undici";

import { Proxy } from "./support/proxy.js";
import { box, collect, eventually, newFolder, serve } from "./support/world.js";

const through = (proxy: Proxy) => Sandbox.get(box.id, { client: proxy.client() });

test("a call whose answer is lost is carried out once", async () => {
  using proxy = await Proxy.start();
  const labels = { once: "yes" };
  for (const call of [
    /POST \S+boxes /,
    /POST \S+commands/,
    /wait=/,
    /fork/,
    /snapshots/,
    /PATCH/,
    /DELETE \S+files/,
  ]) {
    proxy.loseAnswer(call);
  }
  await using box = await Sandbox.create({ client: proxy.client(), labels });
  equal((await box.run("echo x >>/count; cat /count")).stdout, "x\n");
  await using forks = await box.fork(1, { labels });
  await box.snapshot({ labels });
  equal((await box.policy.add({ allow: ["site.test"] })).allow?.length, 1);
  await box.files.remove("/count");
  equal(proxy.cuts, 7);
  equal((await Sandbox.list({ labels })).length, 1 + forks.length);
  equal((await box.client.snapshots.list({ labels })).length, 1);
  equal((await box.commands()).length, 1);
});

test("output that is cut again and again loses no byte and repeats none", async () => {
  using proxy = await Proxy.start();
  const sent = { stdout: randomBytes(900_000), stderr: randomBytes(300_000) };
  await box.files.write("/tmp/stdout", sent.stdout);
  await box.files.write("/tmp/stderr", sent.stderr);
  // The places move, so that cuts fall in heads, in events and in the long last one.
  const places = [0, 30, 200, 70_001, 400_003, 1_000_003];
  proxy.cutAnswer(/events/, () => places[proxy.cuts % places.length]!, 12);
  const command = await (await through(proxy)).start("cat /tmp/stderr >&2 & cat /tmp/stdout; wait");
  const pieces = await collect(command.output());
  for (const stream of ["stdout", "stderr"] as const) {
    const got = Buffer.concat(pieces.filter((it) => it.stream === stream).map((it) => it.data));
    ok(got.equals(sent[stream]), `${stream} has ${got.length} bytes`);
  }
  equal(proxy.cuts, 12);
});

test("input that is cut or unanswered loses no byte and repeats none", async () => {
  using proxy = await Proxy.start();
  proxy.cutRequest(/stdin\?offset/, 200_000, 2);
  proxy.loseAnswer(/stdin\?offset/, 2);
  proxy.loseAnswer(/stdin\?close/);
  const stdin = randomBytes(1_100_000);
  const { stdout } = await (await through(proxy)).run("md5sum", { stdin });
  equal(stdout, `${createHash("md5").update(stdin).digest("hex")}  -\n`);
  ok(proxy.cuts >= 4);
});

test("input at an unknown offset is not sent twice", async () => {
  using proxy = await Proxy.start();
  proxy.loseAnswer(/stdin/);
  const cat = (await through(proxy)).command((await box.start("cat")).id);
  await rejects(cat.write("once"), DaemonUnreachable);
  await cat.closeStdin();
  equal((await cat.wait()).stdout, "once");
});

test("a file that is cut is copied again, or else is an error and never short", async () => {
  using proxy = await Proxy.start();
  const { files } = await through(proxy);
  const [bytes, local] = [randomBytes(300_000), join(newFolder(), "file")];
  await writeFile(local, bytes);
  proxy.cutRequest(/PUT/, 100_000);
  await files.upload(local, "/tmp/cut");
  proxy.cutRequest(/PUT/, 100_000);
  await rejects(files.write("/tmp/cut", Readable.from([randomBytes(300_000)])), DaemonUnreachable);
  for (const copy of [
    () => files.read("/tmp/cut"),
    () => files.download("/tmp/cut", `${local}2`).then(() => readFile(`${local}2`)),
  ]) {
    proxy.cutAnswer(/GET/, () => 100_000, 1);
    ok(bytes.equals(await copy()));
  }
  proxy.cutAnswer(/GET/, () => 100_000, 1);
  await rejects(collect(files.stream("/tmp/cut")), DaemonUnreachable);
  equal(proxy.cuts, 5);
});

test("fetch's own time-outs end no long command, idle stream or slow call", async () => {
  using proxy = await Proxy.start();
  const dispatcher = new Agent({ headersTimeout: 500, bodyTimeout: 500 });
  const impatient = (url: string, init: object) =>
    fetch(url, { ...init, dispatcher } as RequestInit);
  const slow = await Sandbox.get(box.id, { client: proxy.client({ fetch: impatient }) });
  const script = "echo a; until [ -e /tmp/later ]; do sleep 0.1; done; echo b";
  let streamed = "";
  const runs = Promise.all([
    slow.run(script),
    slow.run(script, { onStdout: (text) => (streamed += text) }),
    slow.client.request<{ stdout: string }>("POST", `/sandboxes/${box.id}/commands`, {
      json: { shell: script },
    }),
  ]);
  const sent = (part: RegExp) => proxy.heads.filter((head) => part.test(head)).length;
  await eventually(async () => sent(/wait=/) > 1 && sent(/events/) > 1 && sent(/^POST/) > 3);
  await box.files.write("/tmp/later", "");
  deepEqual([...(await runs).map((it) => it.stdout), streamed], Array(4).fill("a\nb\n"));
  await dispatcher.close();
});

test("503 is retried with the same key, until retrySeconds are spent or the call is aborted", async () => {
  const keys: unknown[] = [];
  using busy = await serve(({ url = "", headers }, response) => {
    keys.push(headers["idempotency-key"]);
    if (url.endsWith("/soon") && keys.length === 3) return void response.writeHead(204).end();
    const wait = url.endsWith("/soon") ? "0" : "1000000";
    response.writeHead(503, { "content-type": "application/problem+json", "retry-after": wait });
    response.end(JSON.stringify({ code: "unavailable", status: 503, detail: "draining" }));
  });
  const client = (retrySeconds: number) =>
    new Client({ url: busy.url, token: "any", retrySeconds });
  await client(60).request("POST", "/soon");
  ok(typeof keys[0] === "string");
  deepEqual(keys, Array(3).fill(keys[0]));
  await rejects(client(0.05).request("POST", "/never"), Unavailable);
  deepEqual(keys.slice(3), Array(2).fill(keys[3]));
  ok(keys[3] !== keys[0]);
  const signal = AbortSignal.timeout(100);
  await rejects(client(1e6).request("POST", "/never", { signal }), { name: "TimeoutError" });
});

test("a traceparent is passed on, from the call or else from the client", async () => {
  using proxy = await Proxy.start();
  const [own, usual] = ["1", "2"].map((digit) => `00-${digit.repeat(32)}-${digit.repeat(16)}-01`);
  const traced = await Sandbox.get(box.id, { client: proxy.client({ traceparent: () => usual }) });
  await traced.run("echo", { traceparent: own, onStdout: () => {} });
  const sent = proxy.heads.map((head) => /^traceparent: (.*)$/im.exec(head)?.[1]);
  deepEqual(sent, [usual, own, own, own]);
});
