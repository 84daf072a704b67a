import { equal, match } from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { execute, repository } from "./support/world.js";

test("the package at the top of the repository is the SDK's, at the daemon's version", async () => {
  const read = async (path: string) => JSON.parse(await readFile(join(repository, path), "utf8"));
  const [top, own] = await Promise.all(["package.json", "sdk/typescript/package.json"].map(read));
  for (const field of ["name", "version", "license", "engines", "dependencies"]) {
    equal(JSON.stringify(top[field]), JSON.stringify(own[field]), field);
  }
  for (const [name, version] of Object.entries(top.devDependencies)) {
    equal(version, own.devDependencies[name], name);
  }
  const { stdout } = await execute(process.env.CAISSON_BIN!, ["--version"]);
  match(stdout, new RegExp(`^caisson ${own.version}\\s`));
});
