/* global document, window */

import { deepEqual, doesNotMatch, equal, match, rejects } from "node:assert/strict";
import { test } from "node:test";
import { button, go, look, open } from "./browser.js";
import { api, port, run, sh, url } from "./daemon.js";

const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";
const CONTROLS = "\x1b]8;;http://link.test\x07\x1b[2J\u202egnp.exe\u200b";
const SHOWN = "\\x1b]8;;http://link.test\\x07\\x1b[2J<U+202E>gnp.exe<U+200B>";

test("what a guest wrote is text on every page", async (t) => {
  const policy = {
    allow: [
      { host: `deploy.example.com:${port}`, ask: true, ask_seconds: 600, paths: ["/ask/**"] },
    ],
  };
  const { id } = await api("POST", "/sandboxes", {
    name: "hostile",
    labels: { note: `${MARKUP}\u202e${"w".repeat(300)}` },
    policy,
  });
  const env = { TEXT: MARKUP + CONTROLS, NAME: `${MARKUP}\n\u202egnp.exe`.replaceAll("/", "") };
  const request = (path) =>
    `printf 'POST ${path} HTTP/1.1\\r\\nHost: deploy.example.com:${port}\\r\\nX-Note: ${MARKUP}\\r\\nConnection: close\\r\\nContent-Length: %s\\r\\n\\r\\n%s' $(printf %s "$TEXT" | wc -c) "$TEXT" >/tmp/$$; (cat /tmp/$$; sleep 600) | nc deploy.example.com ${port}`;
  await run(
    id,
    `echo "$TEXT"; echo "$TEXT" >&2; echo "$TEXT" >"/root/$NAME" # ${MARKUP}${CONTROLS}`,
    { env, tool_call_id: MARKUP },
  );
  await run(id, request('/%%3Cb%%3E"onclick=alert(3)'), { env, background: true });
  await run(id, request("/ask/x?a=%%3Cb%%3E"), { env, background: true });
  await sh(id, "yes | head -c 3000000");

  const page = await open(t);
  const check = async (name, text) => {
    await page.getByText(text).filter({ visible: true }).first().waitFor();
    equal(
      await page
        .locator("main :is(img, script, b, [onerror], [onclick]), dialog :is(img, script, b)")
        .count(),
      0,
    );
    doesNotMatch(await page.evaluate(() => document.body.innerHTML), /(?!\n)[\p{Cc}\p{Cf}]/u);
    await look(page, `hostile-${name}`);
  };
  await check("list", MARKUP);
  await go(page, "Approvals");
  await page.getByText(`x-note: ${MARKUP}`).waitFor();
  await check("approval", MARKUP + SHOWN);
  await go(page, "hostile");
  await button(page, /^Show all/).waitFor();
  await page.getByRole("article").last().scrollIntoViewIfNeeded();
  equal(await page.locator("samp.stderr", { hasText: MARKUP }).innerText(), `${MARKUP}${SHOWN}\n`);
  await check("timeline", "onclick=alert(3)");
  await go(page, "Files");
  await check("files", "\\n<U+202E>gnp.exe");
  await button(page.getByRole("row").filter({ hasText: "gnp.exe" }), "View").click();
  await check("file", MARKUP + SHOWN);
  await page.keyboard.press("Escape");

  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.evaluate(() => navigator.clipboard.writeText("mine"));
  await go(page, "Terminal");
  await button(page, "Open a shell").click();
  const screen = page.locator(".xterm-rows");
  await screen.getByText("#").waitFor();
  const title = await page.title();
  await page.keyboard.type(
    String.raw`printf '\033]52;c;dGhlaXJz\a\033]0;title\a\033]8;;http://link.test\alink%s\033]8;;\a\n' 1` +
      "\n",
  );
  const { x, y } = await screen.getByText("link1").boundingBox();
  await page.mouse.click(x + 8, y + 8, { delay: 200 });
  deepEqual(
    [await page.evaluate(() => navigator.clipboard.readText()), await page.title(), page.faults],
    ["mine", title, []],
  );

  // The second guard, should a page ever hand such text to the parser.
  await rejects(
    page.evaluate((markup) => (document.body.innerHTML = markup), MARKUP),
    /TrustedHTML/,
  );
  await page.evaluate(() => new Promise(window.requestAnimationFrame));
  page.faults.splice(0).forEach((fault) => match(fault, /TrustedHTML/));
  await api("DELETE", `/sandboxes/${id}`);
});

test("a guest’s page cannot read the console, frame it, or keep a hold on its window", async (t) => {
  const { id } = await api("POST", "/sandboxes", {});
  await sh(id, "mkdir /www; echo guest >/www/index.html; httpd -p 8000 -h /www >/dev/null 2>&1");
  const site = await api("POST", `/sandboxes/${id}/urls`, {
    port: 8000,
    content_security_policy: false,
  });
  const signedIn = await open(t);
  await button(signedIn, "Sign out").waitFor();
  const guest = await signedIn.context().newPage();
  await guest.goto(site.url);
  await guest.getByText("guest").waitFor();

  const read = (address) =>
    guest.evaluate(
      (address) =>
        fetch(address).then(
          (it) => it.status,
          () => "refused",
        ),
      address,
    );
  deepEqual(
    [await read("/"), await read("/console"), await read(`${url}/console`)],
    [200, 404, "refused"],
  );
  const framed = guest.waitForEvent("requestfailed");
  await guest.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    `${url}/console`,
  );
  match((await framed).failure().errorText, /BLOCKED/);
  const opened = guest.context().waitForEvent("page");
  await guest.evaluate((address) => void (window.held = window.open(address)), `${url}/console`);
  await (await opened).getByLabel("API key").waitFor();
  equal(await guest.evaluate(() => window.held.closed), true);
  await api("DELETE", `/sandboxes/${id}`);
});
