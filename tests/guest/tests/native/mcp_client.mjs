// Drives `caisson mcp` with a daemon's URL and a key's token. Takes the binary.

import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { env, argv } = process;
const client = new Client({ name: "test", version: "1" });
const errors = [];
client.onerror = (error) => errors.push(error);
await client.connect(new StdioClientTransport({ command: argv[2], args: ["mcp"], env }));

async function call(name, given, options = { timeout: 600_000 }) {
  const result = await client.callTool({ name, arguments: given }, options);
  assert(!result.isError, JSON.stringify(result));
  return result.structuredContent;
}

async function listed(route) {
  const headers = { authorization: `Bearer ${env.CAISSON_TOKEN}` };
  return (await (await fetch(`${env.CAISSON_URL}/v1${route}`, { headers })).json()).items;
}

try {
  // The client's time-out is a minute by default, and is short here.
  await call("write", { path: "/a file", content: "kept" });
  const heard = [];
  const onprogress = ({ progress }) => heard.push(progress);
  const [slow] = await Promise.all([
    call("run", { command: "sleep 6; echo done" }, { timeout: 4000, onprogress, resetTimeoutOnProgress: true }),
    assert.rejects(call("run", { command: "sleep 7001" }, { timeout: 4000 }), /timed out/),
  ]);
  assert.equal(slow.stdout, "done\n");
  assert.deepEqual(heard, heard.map((_, index) => index + 1));
  const gone = "while ps | grep -q 'sleep 700[1]'; do sleep 0.1; done; readlink /proc/self/fd/0";
  assert.equal((await call("run", { command: gone })).stdout, "/dev/null\n");

  await assert.rejects(call("run", { command: "echo \ud83d" }), /half of a character/);
  assert.equal((await call("run", { command: "echo 😀" })).stdout, "😀\n");

  const [sandbox, ...others] = await listed("/sandboxes");
  assert.deepEqual([sandbox.labels, others], [{ mcp: "true" }, []]);
  assert(Date.parse(sandbox.expires_at) - Date.now() > 23 * 3600_000);
  assert.equal((await call("read", { path: "/a file" })).content, "kept");
  await call("snapshot", {});
  assert.equal((await listed("/snapshots")).length, 1);
  assert.deepEqual(errors, []);
} finally {
  await client.close();
}
