// Chromium, and checks that hold on every page.

/* global document, innerWidth */

import { deepEqual } from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { link, url } from "./daemon.js";

export const WIDE = { width: 1280, height: 860 };
const NARROW = { width: 375, height: 740 };

const args = [
  "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  "--no-proxy-server",
];
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  args,
});
after(() => browser.close());

/**
 * Opens an address in a new profile. The test then fails if a script throws, a dialog or a window
 * opens, the content security policy blocks something, a request goes elsewhere, or a cookie is set.
 */
export async function open(test, address = link()) {
  const context = await browser.newContext({ viewport: WIDE });
  context.setDefaultTimeout(180_000);
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
  page.on("popup", (popup) => faults.push(popup.url()));
  page.on(
    "console",
    (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => {
    const address = request.url().split("#")[0];
    if (!address.startsWith(`${url}/`) || /(session|code)\.(operator|key_)/.test(address))
      faults.push(address);
  });
  test.after(async () => {
    const cookies = await context.cookies(url);
    await context.close();
    deepEqual([faults, cookies], [[], []]);
  });
  await page.goto(address);
  return Object.assign(page, { faults });
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });

export const go = (page, name) =>
  page
    .getByRole("link", { name: new RegExp(`^${name}( \\d+)?$`) })
    .first()
    .click();

/** Presses a dialog's button, and waits until the daemon has done what it asks. */
export async function confirm(page, name) {
  await button(page.getByRole("dialog"), name).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

/** Saves the page wide and narrow, light and dark, and checks that it never scrolls sideways. */
export async function look(page, name) {
  for (const [width, viewport] of Object.entries({ narrow: NARROW, wide: WIDE })) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({
        path: fileURLToPath(
          new URL(`../../target/console/${name}-${width}-${colorScheme}.png`, import.meta.url),
        ),
      });
    }
    deepEqual(
      await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
      true,
      `${name}, ${width}`,
    );
  }
}
