import { rejects } from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { daemon, execute, newFolder, repository } from "../support/world.js";

async function check(document: string) {
  const file = join(newFolder(), "openapi.json");
  await writeFile(file, document);
  return execute("node", [join(repository, "sdk/typescript/generate-types.mjs"), file, "--check"]);
}

test("the generated types are those of this daemon, and stale ones are noticed", async () => {
  const document = await (await fetch(`${daemon.url}/openapi.json`)).text();
  await Promise.all([
    check(document),
    rejects(check(document.replaceAll("oom_killed", "was_killed")), /stale; run `make sdk-types`/),
  ]);
});
