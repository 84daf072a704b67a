import { equal, ok, rejects } from "node:assert/strict";
import { test } from "node:test";

import {
  APIError,
  CaissonError,
  Client,
  InvalidPolicy,
  InvalidRequest,
  NotFound,
  Sandbox,
} from "caisson-sandbox";

import { box, client, daemon, newFolder, serve } from "./support/world.js";

const call = (url: string) => new Client({ url, token: "any", retrySeconds: 1e6 }).images.list();

test("with no daemon, the error says so at once, and what to do", async () => {
  await rejects(Sandbox.create({ client: new Client({ dataDir: newFolder() }) }), {
    name: "DaemonUnreachable",
    message: /no daemon is running for .*; start one with `caisson serve`, or set CAISSON_URL/,
  });
  const closed = await serve(() => {});
  closed[Symbol.dispose]();
  await rejects(call(closed.url), {
    name: "DaemonUnreachable",
    message: /cannot reach the daemon at http:.*ECONNREFUSED.*is `caisson serve` running\?/,
  });
});

test("a wrong token is named as such, with where it came from", async () => {
  const wrong = new Client({ token: "not-the-right-token" });
  await rejects(Sandbox.create({ client: wrong }), {
    name: "Unauthorized",
    status: 401,
    message: /refused the token from the option `token` .*`caisson key create`/,
  });
  await rejects(new Client({ token: "top\nsecret" }).images.list(), (error: Error) => {
    return /is not printable text/.test(error.message) && !error.message.includes("secret");
  });
});

test("a server that is not caisson is named as such, and no redirect is followed", async () => {
  let redirected = 0;
  using other = await serve(({ url = "" }, response) => {
    if (url.startsWith("/moved")) response.writeHead(307, { location: "/there" });
    if (url.startsWith("/missing")) response.writeHead(404);
    if (url.startsWith("/there")) redirected++;
    if (url.startsWith("/reset")) return void response.destroy();
    response.end("<html>");
  });
  for (const path of ["/moved", "/missing", "/page"]) {
    await rejects(call(other.url + path), {
      name: "DaemonUnreachable",
      message: /caisson(, and running)?\?/,
    });
  }
  equal(redirected, 0);
  await rejects(call(`${other.url}/reset`), /the connection to the daemon at .* broke/);
  await rejects(call(daemon.url.replace("http", "https")), /TLS .* start the URL with http:/);
  await rejects(call(other.url.replace("http", "ftp")), /is not an http\(s\):\/\/ URL/);
});

test("a refusal has its class, its code and the daemon's words", async () => {
  const error: unknown = await Sandbox.get("nobody").catch((error) => error);
  ok(error instanceof NotFound && error instanceof APIError && error instanceof CaissonError);
  equal(`${error.name} ${error.code} ${error.status}`, "NotFound not_found 404");
  ok(error.detail.includes("nobody"));
  await rejects(box.policy.set({ grants: ["no-such-tool"] }), InvalidPolicy);
  // @ts-expect-error: a misspelt option
  await rejects(box.run("true", { timeout: 5 }), { name: "InvalidRequest", message: /`timeout`/ });
});

test("input that would be read as something else is refused", async () => {
  await rejects(box.urls.revoke(".."), InvalidRequest);
  await rejects(client.snapshots.delete(""), InvalidRequest);
  await rejects(box.urls.revoke("../../x?y"), NotFound);
  await rejects(box.run("true", { timeoutSeconds: NaN }), /must be a finite number, not NaN/);
  // @ts-expect-error: an object is no data
  await rejects(box.files.write("/tmp/object", { a: 1 }), /must be a string, a Uint8Array/);
  equal((await box.refresh()).state, "running");
});
