// Installs the package as a user would, outside the checkout, and runs the manual's examples on it.

import { equal, ok } from "node:assert/strict";
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";

import { execute, newFolder, repository } from "../support/world.js";

const NPM_VERSIONS = ["10.9.4", "11.6.2"];
/** What the manual says that its later examples begin with. */
const PREAMBLE = `import { Client, CommandFailed, NotFound, Sandbox } from "caisson-sandbox";
await using box = await Sandbox.create();`;

const manual = readFileSync(join(repository, "docs/typescript.md"), "utf8");
const examples = [...manual.matchAll(/^```[jt]s\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?/gms)].map(
  ([, code = "", output = ""]) => ({ code, output }),
);
const fiveLines = examples[0]!;

let packing: Promise<string> | undefined;
const tarball = () =>
  (packing ??= execute(join(repository, "sdk/typescript/pack"), [newFolder()]).then((it) =>
    it.stdout.trim(),
  ));

async function install(npm: string, source: string): Promise<string> {
  const cwd = newFolder();
  await writeFile(join(cwd, "package.json"), '{ "type": "module" }');
  await execute("npx", ["--yes", `npm@${npm}`, "install", "--no-audit", source], { cwd });
  return cwd;
}

/** With no other types in reach, and with the package's own declarations checked too. */
async function compile(cwd: string, files: string[]): Promise<void> {
  const flags = ["--strict", "--target", "es2022", "--module", "nodenext"];
  await execute(join(repository, "node_modules/.bin/tsc"), [...flags, ...files], { cwd });
}

for (const npm of NPM_VERSIONS) {
  for (const kind of ["the tarball", "a git URL of the last commit"]) {
    test(`five lines run a task, after npm ${npm} installs ${kind}`, async () => {
      const cwd = await install(
        npm,
        kind === "the tarball" ? await tarball() : `git+file://${repository}`,
      );
      equal(fiveLines.code.trim().split("\n").length, 5);
      await writeFile(join(cwd, "task.ts"), fiveLines.code);
      await writeFile(join(cwd, "plain.mjs"), fiveLines.code);
      await compile(cwd, ["task.ts"]);
      const { stdout, stderr } = await execute("node", ["plain.mjs"], { cwd });
      equal(stdout.trim() + stderr, fiveLines.output.trim());
      await execute("node", ["--eval", 'require("caisson-sandbox").Sandbox.list()'], { cwd });
    });
  }
}

test("each example in the manual compiles, and prints what the manual shows", async (context) => {
  ok(manual.includes(PREAMBLE.split("\n")[1]!) && examples.length > 10);
  const cwd = await install(NPM_VERSIONS.at(-1)!, await tarball());
  for (const [index, { code }] of examples.entries()) {
    await writeFile(
      join(cwd, `${index}.ts`),
      code.startsWith("import") ? code : `${PREAMBLE}\n{\n${code}}`,
    );
  }
  await compile(
    cwd,
    examples.map((_, index) => `${index}.ts`),
  );
  for (const [index, { code, output }] of examples.entries()) {
    await context.test(code.split("\n")[0], async () => {
      equal((await execute("node", [`${index}.js`], { cwd })).stdout.trim(), output.trim());
    });
  }
});
