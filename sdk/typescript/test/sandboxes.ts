import { deepEqual, equal, match, ok, rejects } from "node:assert/strict";
import { test } from "node:test";

import { NotFound, Sandbox } from "caisson-sandbox";

import { client, eventually } from "./support/world.js";

test("a sandbox is found by name and label, and its block deletes it even after an error", async () => {
  const labels = { run_id: "a b&c=d", camelCase: "1" };
  let kept: Sandbox | undefined;
  await rejects(async () => {
    await using box = await Sandbox.create({
      name: "job",
      labels,
      ttlSeconds: 3600,
    });
    kept = box;
    deepEqual([box.info.labels, box.info.memoryMib], [labels, 512]);
    equal((await Sandbox.get("job")).id, box.id);
    deepEqual(
      (await Sandbox.list({ labels })).map((it) => it.id),
      [box.id],
    );
    deepEqual(await Sandbox.list({ labels, state: "paused" }), []);
    ok(box.info.expiresAt);
    await box.update({ ttlSeconds: null });
    ok(!box.info.expiresAt);
    equal((await box.pause()).state, "paused");
    equal((await box.resume()).state, "running");
    ok((await box.taint("a web page")).tainted);
    equal((await box.usage()).bytesOut, 0);
    throw new RangeError();
  }, RangeError);
  await rejects(Sandbox.get("job"), NotFound);
  await rejects(kept!.files.exists("/"), NotFound);
  await kept!.delete();
});

test("a snapshot can be read, rolled back to and forked from", async () => {
  await using box = await Sandbox.create();
  await box.files.write("/work/plan", "first\n");
  const snapshot = await box.snapshot({ name: "before", labels: { step_no: "1" } });
  await box.files.write("/work/plan", "second\n");
  const changes = await box.changes({ since: "before", path: "/work" });
  deepEqual(
    changes.filter((it) => it.kind === "file").map((it) => [it.path, it.change]),
    [["/work/plan", "changed"]],
  );
  await box.rollback(snapshot);
  {
    await using forks = await box.fork(2, { labels: { try: "1" } });
    await forks[0]!.files.write("/work/plan", "third\n");
    const plans = await Promise.all([box, ...forks].map((it) => it.files.readText("/work/plan")));
    deepEqual(plans, ["first\n", "third\n", "first\n"]);
  }
  deepEqual(await Sandbox.list({ labels: { try: "1" } }), []);
  equal((await box.suspend()).state, "suspended");

  deepEqual(await client.snapshots.list({ labels: { step_no: "1" } }), [
    await client.snapshots.get("before"),
  ]);
  equal(String(await client.snapshots.read("before", "/work/plan")), "first\n");
  match(String(await client.snapshots.patch("before", "/work")), /^\+first$/m);
  await client.snapshots.delete(snapshot.id);
  await rejects(client.snapshots.get("before"), NotFound);
});

test("an aborted create leaves no sandbox behind", async () => {
  const [labels, stop] = [{ aborted: "yes" }, new AbortController()];
  const creating = Sandbox.create({ labels, signal: stop.signal });
  stop.abort();
  await rejects(creating, { name: "AbortError" });
  await eventually(async () => (await Sandbox.list({ labels, state: "deleted" })).length);
  deepEqual(await Sandbox.list({ labels }), []);
});

test("secrets, volumes, images and any other route can be reached", async () => {
  await client.secrets.set("key", { value: "s3cret", hosts: ["site.test"] });
  deepEqual(
    (await client.secrets.list()).map((it) => [it.name, it.hosts]),
    [["key", ["site.test"]]],
  );
  await client.secrets.delete("key");
  await client.volumes.create("cache", { sizeMib: 64 });
  deepEqual(
    (await client.volumes.list()).map((it) => [it.name, it.sizeMib]),
    [["cache", 64]],
  );
  await client.volumes.delete("cache");
  ok((await client.images.list()).some((it) => it.name === "busybox"));
  await rejects(client.images.create({ name: "app", snapshot: "missing" }), /missing/);
  await rejects(client.images.delete("app"), NotFound);
  const hosts = await client.request<{ items: object[] }>("GET", "/hosts", { query: { limit: 1 } });
  ok("free_memory_mib" in hosts.items[0]!);
});

test("a list reads every page", async () => {
  const names = ["a", "b", "c"];
  for (const name of names) await client.secrets.set(name, { value: "v", hosts: ["site.test"] });
  const onePerPage = { limit: 1, signal: undefined };
  deepEqual(
    (await client.secrets.list(onePerPage)).map((it) => it.name),
    names,
  );
  for (const name of names) await client.secrets.delete(name);
});
