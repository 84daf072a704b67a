/* global history */

import { deepEqual, equal, match } from "node:assert/strict";
import { test } from "node:test";
import { button, look, open } from "./browser.js";
import { link, token, url } from "./daemon.js";

const stored = (page) => page.evaluate(() => [{ ...sessionStorage }, { ...localStorage }]);

test("a link signs in once, leaves the address, and signs in no other tab", async (t) => {
  const address = link();
  match(address, /^http:\/\/127\.0\.0\.1:\d+\/console#code=[\w.]+$/);
  const page = await open(t, address);
  await button(page, "Sign out").waitFor();
  deepEqual([page.url(), await page.evaluate(() => history.length)], [`${url}/console`, 2]);
  await page.reload();
  await button(page, "Sign out").waitFor();

  const other = await page.context().newPage();
  await other.goto(address);
  await other.getByText("this link has been used").waitFor();
  await look(other, "used-link");
});

test("a pasted token is not kept, and signing out ends the session at the daemon", async (t) => {
  const page = await open(t, `${url}/console/`);
  await page.getByLabel("API key").waitFor();
  await look(page, "sign-in");
  for (const [typed, said] of [
    ["wrong", "the token is wrong"],
    ["“quoted”", "printable ASCII"],
    [` ${token} `, "Sign out"],
  ]) {
    await page.getByLabel("API key").fill(typed);
    await page.keyboard.press("Enter");
    await page.getByText(said).waitFor();
  }
  const [tab, lasting] = await stored(page);
  deepEqual([JSON.stringify(tab).includes(token), lasting], [false, {}]);

  const headers = { authorization: `Bearer ${JSON.parse(tab["caisson.session"]).token}` };
  const status = async () => (await fetch(`${url}/v1/hosts`, { headers })).status;
  equal(await status(), 200);
  await Promise.all([
    page.waitForResponse(`${url}/console/session`),
    button(page, "Sign out").click(),
  ]);
  deepEqual([await status(), await stored(page)], [401, [{}, {}]]);
});
