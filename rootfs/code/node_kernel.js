// A context for JavaScript: V8's own console, as in a browser's tools. See call.py.
//
// That has `await` at the top, and lets a later call declare a name again.
"use strict";

const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");

const events = Number(process.env.CAISSON_EVENTS);
delete process.env.CAISSON_EVENTS;
const session = new Session();
session.connect();
// Ends the call that is under way.
let finish = () => {};

function emit(type, fields) {
  fs.writeFileSync(events, "\n" + JSON.stringify({ type, ...fields }) + "\n");
}

function fail(error) {
  const { name = "Error", message = util.inspect(error), stack = "" } = util.types.isNativeError(error) ? error : {};
  const traceback = stack.split("\n").filter((line) => !line.includes(__filename) && !line.includes("(node:"));
  emit("error", { name: String(name), value: String(message), traceback: traceback.join("\n") });
}

// The value that the inspector describes.
function valueOf({ objectId, value, unserializableValue }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value;
  const functionDeclaration = "function () { 'use strict'; globalThis._ = this; }";
  session.post("Runtime.callFunctionOn", { objectId, functionDeclaration });
  return globalThis._;
}

function answer(failure, outcome) {
  if (failure) return;
  if (outcome.exceptionDetails) return fail(valueOf(outcome.exceptionDetails.exception ?? {}));
  const value = valueOf(outcome.result);
  if (value !== undefined) emit("result", { data: { "text/plain": util.inspect(value) }, is_last: true });
}

// The console has no `import()`, so each becomes a call of ours. V8 tells which are code: a stray `@`
// breaks only those.
function withImports(code) {
  const compiles = (text) => {
    try {
      return Boolean(new vm.Script(`async () => {${text}\n}`));
    } catch {
      return false;
    }
  };
  return code.replace(/(?<![\w$.])import\s*\(/g, (found, at) => {
    const compilesWith = (text) => compiles(code.slice(0, at) + text + code.slice(at + found.length));
    const ours = "require.import(";
    return !compilesWith("@(") && compilesWith(ours) ? ours : found;
  });
}

function run({ code, env }) {
  const before = Object.keys(env).map((name) => [name, process.env[name]]);
  Object.assign(process.env, env);
  const mine = (finish = () => {
    finish = () => {};
    for (const [name, value] of before) value === undefined ? delete process.env[name] : (process.env[name] = value);
    session.post("Runtime.releaseObjectGroup", { objectGroup: "call" });
    emit("done");
  });
  const call = { expression: withImports(code), replMode: true, awaitPromise: true, objectGroup: "call" };
  globalThis[Symbol.for("caisson.run")] = () =>
    session.post("Runtime.evaluate", call, (failure, outcome) => {
      if (finish !== mine) return;
      answer(failure, outcome);
      mine();
    });
  try {
    // This stops a loop, which keeps the handler of SIGINT from running.
    vm.runInThisContext('globalThis[Symbol.for("caisson.run")]()', { breakOnSigint: true });
  } catch {
    finish();
  }
}

globalThis.require = createRequire(process.cwd() + "/");
globalThis.require.import = vm.runInThisContext("(name, options) => import(name, options)", {
  filename: process.cwd() + "/[context]",
  importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
});
// Shows a value in the forms that are given by media type. A Buffer becomes base64.
globalThis.display = (forms) => {
  const encode = ([type, data]) => [type, data instanceof Uint8Array ? Buffer.from(data).toString("base64") : data];
  emit("result", { data: Object.fromEntries(Object.entries(forms).map(encode)), is_last: false });
};
// A write to a pipe would otherwise wait in memory, and come after the call's end.
[process.stdout, process.stderr].forEach((stream) => stream._handle.setBlocking(true));
process.on("SIGINT", () => finish());
process.on("uncaughtException", (error) => console.error("Uncaught", error));
readline.createInterface({ input: process.stdin }).on("line", (path) => run(JSON.parse(fs.readFileSync(path, "utf8"))));
emit("done");
