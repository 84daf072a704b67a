// Writes src/generated from the daemon's OpenAPI document. With --check, fails if that is stale.
//
//   node generate-types.mjs OPENAPI.json [--check]

import { readFile, writeFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import openapiTS, { astToString } from "openapi-typescript";

/** A policy is written as in a policy file, so these keep their field names, with all below them. */
const POLICY_ROOTS = ["PolicySpec", "PolicyChange"];
const HEADER = "// Generated from the OpenAPI document by `make sdk-types`. Do not edit.\n\n";

const { values, positionals } = parseArgs({
  options: { check: { type: "boolean" } },
  allowPositionals: true,
});
const document = JSON.parse(await readFile(positionals[0], "utf8"));
const schemas = document.components.schemas;

/** `schema` and each schema that is written inside it. */
function* nested(schema) {
  if (typeof schema !== "object") return;
  yield schema;
  for (const child of Object.values(schema.properties ?? {})) yield* nested(child);
  for (const child of [...parts(schema), schema.additionalProperties]) yield* nested(child);
}

function parts(schema) {
  return [schema.items, schema.oneOf, schema.anyOf, schema.allOf].flat().filter(Boolean);
}

const referenced = (schema) => schema.$ref?.split("/").at(-1);

const policyNames = new Set(POLICY_ROOTS);
for (const name of policyNames) {
  for (const { $ref } of nested(schemas[name])) if ($ref) policyNames.add(referenced({ $ref }));
}

/** What a value can be: objects with `fields` to rename, or `verbatim` ones such as variables. */
function kinds(schema) {
  const name = referenced(schema);
  if (name) return kinds(schemas[name]).map((kind) => (policyNames.has(name) ? "verbatim" : kind));
  if (parts(schema).length > 0) return parts(schema).flatMap(kinds);
  if (schema.properties) return ["fields"];
  return [schema.type ?? "object"].flat().includes("object") ? ["verbatim"] : [];
}

function objectsToRename(all) {
  const others = Object.entries(all).filter(([name]) => !policyNames.has(name));
  return others.flatMap(([, schema]) => [...nested(schema)]).filter((it) => it.properties);
}

function verbatimFields() {
  const fields = objectsToRename(schemas).flatMap((it) => Object.entries(it.properties));
  const having = (kind) => fields.filter(([, it]) => kinds(it).includes(kind)).map(([key]) => key);
  const verbatim = new Set(having("verbatim"));
  const both = having("fields").find((name) => verbatim.has(name));
  if (both) throw new Error(`the field ${both} is a map in one schema and a record in another`);
  return [...verbatim].sort();
}

function inCamelCase() {
  const camel = (name) => name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());
  const copy = structuredClone(schemas);
  for (const object of objectsToRename(copy)) {
    const fields = Object.entries(object.properties);
    object.properties = Object.fromEntries(fields.map(([name, it]) => [camel(name), it]));
    object.required = object.required?.map(camel);
  }
  return copy;
}

async function types(all) {
  const source = { openapi: document.openapi, info: document.info, components: { schemas: all } };
  const options = { defaultNonNullable: false, emptyObjectsUnknown: true, silent: true };
  return HEADER + astToString(await openapiTS(source, options));
}

const list = JSON.stringify(verbatimFields(), null, 2);
const files = {
  "schema.ts": await types(inCamelCase()),
  "verbatim.ts": `${HEADER}export const VERBATIM_FIELDS: ReadonlySet<string> = new Set(${list});\n`,
  "wire.d.ts": await types(schemas),
};
for (const [name, text] of Object.entries(files)) {
  const path = new URL(`src/generated/${name}`, import.meta.url);
  if (!values.check) {
    await writeFile(path, text);
  } else if ((await readFile(path, "utf8")) !== text) {
    console.error(`error: sdk/typescript/src/generated/${name} is stale; run \`make sdk-types\``);
    process.exitCode = 1;
  }
}
