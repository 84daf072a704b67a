/* global document, requestAnimationFrame */

import { equal, ok } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { button, go, look, open } from "./browser.js";
import { api, data, port, run, start, stop } from "./daemon.js";

const EVENTS = 100_000;

// An emulated guest would take an hour to make so many requests, so one of its events is copied: half
// of the copies to one command, and the rest to 5,000 others.
const COPY = `
import json, sqlite3, sys
db, sandbox = sqlite3.connect(sys.argv[1]), sys.argv[2]
events = [json.loads(it) for it, in db.execute("SELECT record FROM events WHERE sandbox = ? ORDER BY seq", [sandbox])]
start, request = (next(it for it in events if it["kind"] == kind) for kind in ("command", "request"))
for seq in range(len(events) + 1, ${EVENTS} + 1):
    event = dict(request, seq=seq, path=f"/item/{seq}/x")
    if seq < ${EVENTS} // 2:
        event = dict(start if seq % 10 == 0 else event, seq=seq, command_id=f"cmd_{seq // 10:020}", tool_call_id=f"call_{seq // 10}")
    if seq == 77777:
        event.update(verdict="deny", reason="path_not_allowed")
    db.execute("INSERT INTO events (sandbox, seq, count, record) VALUES (?, ?, 1, ?)", [sandbox, seq, json.dumps(event)])
db.commit()
`;

test("a page outlasts a restart of the daemon, and draws 100,000 events with few elements", async (t) => {
  const { id } = await api("POST", "/sandboxes", {
    name: "busy",
    policy: { allow: [`api.example.com:${port}`] },
  });
  await run(id, `wget -qO- http://api.example.com:${port}/`, { tool_call_id: "flood" });
  const page = await open(t);
  await page.getByRole("link", { name: "busy" }).waitFor();
  await stop();
  await page.getByText("does not answer").waitFor();
  await look(page, "no-daemon");
  execFileSync("python3", ["-c", COPY, join(data, "caisson.db"), id]);
  await start();
  await page.getByText("does not answer").waitFor({ state: "detached" });

  const began = performance.now();
  await go(page, "busy");
  await page.getByText("100,000 events · 1 denied").waitFor();
  t.diagnostic(`read and drawn in ${Math.round(performance.now() - began)} ms`);
  const elements = () => page.evaluate(() => document.querySelectorAll("*").length);
  ok((await elements()) < 4000);

  const timed = async (what, control, act) => {
    const milliseconds = await control.evaluate(async (element, text) => {
      const began = performance.now();
      if (text === undefined) element.click();
      else Object.assign(element, { value: text }).dispatchEvent(new Event("input"));
      await new Promise(requestAnimationFrame);
      return performance.now() - began;
    }, act);
    t.diagnostic(`${what} in ${Math.round(milliseconds)} ms`);
  };
  await timed("the next page", button(page, "Next").last());
  await timed("the last page", button(page, "Last").last());
  const flood = page.getByRole("article").filter({ hasText: "flood" });
  await flood.locator(".events li:first-child", { hasText: "/item/77777/x" }).waitFor();
  ok((await elements()) < 4000);
  await flood.scrollIntoViewIfNeeded();
  await look(page, "long");
  await timed("the first search", page.getByRole("searchbox"), "/item/9");
  await timed("the next search", page.getByRole("searchbox"), "/item/99999/");
  equal(await page.locator(".events li").count(), 1);
});
