import { equal, notEqual } from "node:assert/strict";
import { test } from "node:test";
import { button, confirm, go, look, open } from "./browser.js";
import { api } from "./daemon.js";

test("each page says what to do while it is empty, and a sandbox is made and deleted by keyboard", async (t) => {
  const page = await open(t);
  const visit = async (name, text) => {
    await go(page, name);
    await page.getByText(text).first().waitFor();
    await look(page, `empty-${name.toLowerCase()}`);
  };
  await visit("Approvals", "Nothing waits");
  await visit("Hosts", "ready");
  await visit("Sandboxes", "No sandboxes yet");

  const tabTo = async (control) => {
    for (let presses = 0; !(await control.evaluate((it) => it.matches(":focus"))); presses++) {
      equal(presses < 40, true, "Tab never reaches it");
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  };
  await page.keyboard.press("/");
  equal(await page.locator(":focus").getAttribute("type"), "search");
  await tabTo(button(page, "New sandbox"));
  await page.keyboard.type("not a name!\n");
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await look(page, "new-sandbox");
  await page.keyboard.press("Control+a");
  await page.keyboard.type("first\n");
  await page.getByRole("heading", { name: "first" }).waitFor();

  await visit("Snapshots", "No snapshots or forks yet");
  await visit("Files", /No file has changed|added|changed$/);
  await visit("Policy", "No network");
  await visit("Terminal", "Open a shell");
  await visit("Timeline", /^created$/);
  await tabTo(button(page, "Delete"));
  await confirm(page, "Delete");
  await page.locator(".note", { hasText: "deleted" }).waitFor();
  await page.reload();
  await page.locator(".title").getByText("deleted").waitFor();
  await page.locator(".note", { hasText: "deleted" }).waitFor();
  await look(page, "deleted");
  equal(await page.getByRole("alert").count(), 0);
  equal((await api("GET", "/sandboxes")).items.length, 0);
});

test("the theme follows the system until it is switched, and then stays", async (t) => {
  const page = await open(t);
  const toggle = button(page, "Switch between light and dark");
  const background = () =>
    page.locator("body").evaluate((it) => String(it.computedStyleMap().get("background-color")));
  await toggle.waitFor();
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  notEqual(await background(), light);
  await toggle.click();
  await page.reload();
  await toggle.waitFor();
  equal(await background(), light);
});
