import { deepEqual, equal, ok, rejects } from "node:assert/strict";
import { once } from "node:events";
import { type IncomingMessage, get } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Sandbox } from "caisson-sandbox";

import { Proxy } from "./support/proxy.js";
import { box, client, collect, daemon, eventually, site } from "./support/world.js";

const WGET = `wget -qO- http://site.test:${site.port}/page`;

test("a denial has a remedy, and the trace is followed across cuts until the delete", async () => {
  using proxy = await Proxy.start();
  proxy.cutAnswer(/trace/, () => 1000);
  const rule = {
    host: "site.test",
    ports: [site.port],
    paths: ["/other"],
    when_tainted: "keep" as const,
  };
  const box = await Sandbox.create({ policy: { allow: [rule] } });
  const followed = collect((await Sandbox.get(box.id, { client: proxy.client() })).followTrace());

  const denied = await box.run(WGET, { toolCallId: "call_1" });
  const denial = denied.denials[0]!;
  deepEqual([denial.reason, denial.toolCallId], ["path_not_allowed", "call_1"]);
  await rejects(box.run(WGET, { check: true }), /\ndenied: site.test \(path_not_allowed\)/);
  deepEqual(await box.trace({ verdict: "deny", toolCallId: "call_1" }), [denial]);
  await box.policy.add((await box.policy.remedy(denial))!);
  equal((await box.run(WGET)).stdout, "GET /page\n");
  ok(JSON.stringify((await box.policy.learned()).policy).includes("/page"));

  const policy = await box.policy.get();
  ok(JSON.stringify(policy).includes('"when_tainted":"keep"'));
  deepEqual(await box.policy.set(policy), policy);
  await box.delete();
  deepEqual(
    (await followed).map((it) => it.seq),
    (await box.trace()).map((it) => it.seq),
  );
  ok(proxy.cuts > 2);
});

test("each approval is given once, also after a reconnect, and is answered", async () => {
  using proxy = await Proxy.start();
  await using box = await Sandbox.create({
    policy: { allow: [{ host: "site.test", ports: [site.port], ask: true, ask_seconds: 3600 }] },
  });
  const { approvals } = proxy.client();
  const waiting = approvals.follow({ sandboxId: box.id });
  const allowed = box.run(`${WGET}1`);
  const first = (await waiting.next()).value;
  proxy.cutAll();
  const denied = box.run(`${WGET}2`);
  const second = (await waiting.next()).value;
  await waiting.return(undefined);
  deepEqual([first.path, second.path], ["/page1", "/page2"]);
  equal((await client.approvals.list({ sandboxId: box.id })).length, 2);

  proxy.loseAnswer(/POST/);
  await approvals.allow(first.id);
  await approvals.deny(second.id, { scope: "host" });
  equal((await allowed).stdout, "GET /page1\n");
  equal((await denied).denials[0]?.reason, "not_approved");
  equal(proxy.cuts, 1);
});

test("a URL reaches a server in the guest until it is revoked", async () => {
  await box.files.write("/www/index.html", "hello");
  await using server = await box.start("httpd -f -p 8000 -h /www");
  const { id, url } = await box.urls.create(8000, { public: true, ttlSeconds: 3600 });
  const visit = async () => {
    const request = get(daemon.url, { headers: { host: new URL(url).host } });
    return text(((await once(request, "response")) as [IncomingMessage])[0]);
  };
  await eventually(async () => (await visit()) === "hello");
  deepEqual(
    (await box.urls.list()).map((it) => it.id),
    [id],
  );
  await box.urls.revoke(id);
  ok((await visit()) !== "hello");
  equal((await server.info()).state, "running");
});
