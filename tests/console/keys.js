import { deepEqual, equal } from "node:assert/strict";
import { test } from "node:test";
import { button, confirm, go, look, open } from "./browser.js";
import { api, link, run, url } from "./daemon.js";

test("a key sees only its own, an approver only what waits, and a revoked key is signed out", async (t) => {
  const theirs = await api("POST", "/sandboxes", { name: "operators-own" });
  const key = await api("POST", "/keys", { name: "ci", quota: { sandboxes: 4, memory_mib: 2048 } });
  const reviewer = await api("POST", "/keys", { name: "reviewer", approves: ["ci"] });
  const policy = { allow: [{ host: "deploy.example.com", ask: true, ask_seconds: 600 }] };
  const own = await api("POST", "/sandboxes", { name: "nightly", policy }, key.token);
  const asking = run(own.id, "wget http://deploy.example.com/");

  const page = await open(t, link(key.token));
  await page.getByRole("link", { name: "nightly" }).waitFor();
  equal(await page.locator("tbody tr").count(), 1);
  equal(await page.getByRole("link", { name: /Hosts|Disk/ }).count(), 0);
  await page.goto(`${url}/console#/sandboxes/${theirs.id}`);
  await page.getByRole("alert").getByText(theirs.id).waitFor();
  await go(page, "Usage");
  deepEqual([await page.locator("tbody strong").innerText()], ["ci"]);
  await go(page, "Approvals");
  await page.getByText("cannot answer for its own").waitFor();

  const approver = await open(t, link(reviewer.token));
  await approver.getByText("No sandboxes yet").waitFor();
  await go(approver, "Approvals");
  await button(approver, "Deny").click();
  equal((await asking).denials[0].reason, "not_approved");

  const operator = await open(t);
  await operator
    .getByRole("row")
    .filter({ hasText: "nightly" })
    .getByText("ci", { exact: true })
    .waitFor();
  await go(operator, "Usage");
  await operator.getByRole("row").filter({ hasText: "ci" }).getByText("of 4").waitFor();
  await look(operator, "usage");

  await api("DELETE", "/keys/ci");
  await page
    .getByText("the token is wrong or revoked")
    .or(page.getByText("the key was revoked"))
    .waitFor();
  await page.getByLabel("API key").waitFor();
});

test("a prune deletes only what its preview has shown", async (t) => {
  const deleted = async () =>
    (await api("GET", "/sandboxes?state=deleted")).items.map((it) => it.name);
  for (const name of ["shown", "later"]) await api("POST", "/sandboxes", { name });
  await api("DELETE", "/sandboxes/shown");
  const page = await open(t);
  await go(page, "Disk");
  await page.getByText("database").waitFor();
  await look(page, "disk");
  await button(page, "Prune…").click();
  await page.getByLabel("Traces and output").check();
  await look(page, "prune");
  await button(page, "Preview").click();
  await page
    .getByRole("dialog", { name: /^Delete/ })
    .getByText("trace")
    .first()
    .waitFor();
  await look(page, "prune-preview");
  await api("DELETE", "/sandboxes/later");
  await confirm(page, "Delete");
  deepEqual(await deleted(), ["later"]);
});
