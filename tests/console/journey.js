import { deepEqual, equal, match, ok } from "node:assert/strict";
import { test } from "node:test";
import { button, confirm, go, look, open } from "./browser.js";
import { api, arrived, port, run, sh } from "./daemon.js";

const [API, DEPLOY, TELEMETRY] = [
  "api.example.com",
  "deploy.example.com",
  "telemetry.example.net",
].map((host) => `${host}:${port}`);
const JOB = "fix-totals";

test("watch a denial, allow it, approve a request, use the terminal, fork, and roll back", async (t) => {
  const page = await open(t);
  await page.getByText("No sandboxes yet").waitFor();
  const allow = [
    { host: API, methods: ["GET"], paths: ["/issues/**"] },
    { host: DEPLOY, ask: true, ask_seconds: 600 },
  ];
  await api("POST", "/sandboxes", {
    name: JOB,
    labels: { agent: "coder", issue: "42" },
    policy: { allow },
  });
  await go(page, JOB);
  const card = (call) => page.getByRole("article").filter({ hasText: call });

  await t.test("a denial appears beside its command, and one click shows its rule", async () => {
    await run(JOB, `wget -qO- http://${API}/issues/42`, { tool_call_id: "call_1" });
    await run(JOB, 'mkdir /app; echo "total = sum(rows)" >/app/report.py; ls -l /app', {
      tool_call_id: "call_2",
    });
    await api("POST", `/sandboxes/${JOB}/snapshots`, { name: "patched" });
    const upload = `wget -qO- --post-file /app/report.py http://${API}/upload`;
    await run(JOB, `${upload}\nwget -qO- http://${TELEMETRY}/ping`, { tool_call_id: "call_3" });
    await card("call_1").getByText("Totals are off by one").waitFor();
    await card("call_1").getByText("200", { exact: true }).waitFor();
    await card("call_1").getByText(`GET http://${API}/issues/42`).waitFor();
    await card("call_3").getByText("403 Forbidden").waitFor();
    await card("call_3").getByText("2 denied").waitFor();
    await look(page, "timeline");

    await page.getByLabel("Denials only").check();
    equal(await page.getByRole("article").count(), 1);
    await page.getByLabel("Denials only").uncheck();
    await button(card("call_3"), "Show rule").first().click();
    match(
      await page.locator("dialog .rule").innerText(),
      /host = "api.example.com".*"POST".*"\/upload"/,
    );
    await look(page, "rule");
    deepEqual(arrived, [`GET ${API}/issues/42`]);
    await confirm(page, "Add to policy");
    await sh(JOB, upload);
    equal(arrived.at(-1), `POST ${API}/upload`);
  });

  await t.test("a request waits in the inbox until it is allowed or denied", async () => {
    await go(page, "Approvals");
    for (const [answer, status] of [
      ["Deny", 1],
      ["Allow once", 0],
    ]) {
      const asking = run(
        JOB,
        `wget -qO- --post-data '{"version": "1.4.2"}' 'http://${DEPLOY}/release?to=${status}'`,
        { tool_call_id: "call_4" },
      );
      const request = page.getByRole("article").filter({ hasText: `/release?to=${status}` });
      await request.getByText('{"version": "1.4.2"}').waitFor();
      await page.locator(".count", { hasText: "1" }).waitFor();
      await look(page, "approvals");
      ok(!arrived.some((it) => it.includes("/release")));
      await button(request, answer).click();
      equal((await asking).exit_code, status);
    }
    equal(arrived.at(-1), `POST ${DEPLOY}/release?to=0`);
    await page.getByText("Nothing waits").waitFor();
  });

  await t.test(
    "the terminal runs a shell, follows its size, and outlives a change of tab",
    async () => {
      await go(page, "Sandboxes");
      await go(page, JOB);
      await go(page, "Terminal");
      await button(page, "Open a shell").click();
      const screen = page.locator(".xterm-rows");
      await screen.getByText("#").waitFor();
      await page.keyboard.type(
        'echo broken >/app/report.py; ls --color /; printf "\\033[38;2;250;100;0m%s\\033[0m\\n" $((6 * 7))\n',
      );
      equal(
        await screen
          .getByText("42", { exact: true })
          .evaluate((it) => it.computedStyleMap().get("color").toString()),
        "rgb(250, 100, 0)",
      );
      await look(page, "terminal");
      await page.setViewportSize({ width: 500, height: 800 });
      await page.keyboard.type(
        'until [ $(stty size | cut -d" " -f2) -lt 60 ]; do sleep 1; done; echo narrow$?\n',
      );
      await screen.getByText("narrow0").waitFor();
      await page.keyboard.press("Control+]");
      equal(await page.locator(".xterm:focus-within").count(), 0);
      await go(page, "Policy");
      await go(page, "Terminal");
      await page.locator(".screen").click();
      await page.keyboard.type("exit 3\n");
      await page.getByText("exited with status 3").waitFor();
    },
  );

  await t.test("the changed files are listed and shown", async () => {
    await go(page, "Files");
    const row = page.getByRole("row").filter({ hasText: "/app/report.py" });
    await row.getByText("added").waitFor();
    await look(page, "files");
    await page.getByLabel("Compare with").selectOption("Since patched");
    await row.getByText("changed").waitFor();
    await button(row, "View").click();
    equal(await page.locator("dialog pre").innerText(), "broken\n");
    await page.keyboard.press("Escape");
  });

  await t.test("forks and a rollback show in the tree, and have the right files", async () => {
    await go(page, "Snapshots");
    const member = (name) =>
      page.locator(".member").filter({ has: page.locator("strong", { hasText: name }) });
    for (const [from, name] of [
      [JOB, "try-a"],
      ["patched", "try-b"],
    ]) {
      await button(member(from), "Fork").click();
      await page.getByLabel("Name").fill(name);
      await confirm(page, "Fork");
      await member(from).locator("+ ul > li > .member", { hasText: name }).waitFor();
    }
    await button(member("patched"), "Roll back").click();
    await confirm(page, "Roll back");
    const files = await Promise.all(
      [JOB, "try-a", "try-b"].map((name) => sh(name, "cat /app/report.py")),
    );
    deepEqual(files, ["total = sum(rows)\n", "broken\n", "total = sum(rows)\n"]);
    await api("POST", "/sandboxes/try-a/suspend");
    await api("POST", "/sandboxes/try-b/taint", { reason: "a web page" });
    await api("POST", "/sandboxes/try-b/snapshots", { name: "tests-pass" });
    await member("tests-pass").waitFor();
    await look(page, "snapshots");
  });

  await t.test(
    "the editor refuses a wrong policy, and one that would undo another’s change",
    async () => {
      await go(page, "Policy");
      await page.getByText('paths = ["/upload"]').waitFor();
      await page.getByText("Warnings").waitFor();
      await look(page, "policy");
      await button(page, "Edit").click();
      const save = async (text, said) => {
        await page.getByLabel("Policy, as JSON").fill(text);
        await button(page, "Save").click();
        await page.getByText(said).first().waitFor();
      };
      await save('{"alow": []}', "unknown field");
      await api("PATCH", `/sandboxes/${JOB}/policy`, { allow: ["docs.example.com"] });
      await save("{}", "changed the policy meanwhile");
      await page.keyboard.press("Escape");
      await page.getByText("docs.example.com").first().waitFor();
      await button(page, "Edit").click();
      await save("{}", "No network");
    },
  );

  await go(page, "Sandboxes");
  await page.getByText("suspended", { exact: true }).last().waitFor();
  await look(page, "sandboxes");
});
