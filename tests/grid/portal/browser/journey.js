// A newcomer on the demo grid. The browser is told to trust nothing that it would not trust anyway.

import assert from "node:assert/strict";
import { browse, downbeat, download, jobIs } from "./chromium.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const JOB = `name: "${MARKUP}"
hold_barrier: true
count: 1
inputs: [greeting]
command: |
  echo "$(cat greeting) $DOWNBEAT_SITE ${MARKUP}" | tee $DOWNBEAT_SITE.html
outputs: ["*.html"]
subjobs: [{site: north}, {site: south}, {site: west}]
`;

await browse({}, async (page, context) => {
  const origins = new Set();
  context.on("request", (request) => origins.add(new URL(request.url()).origin));
  const link = downbeat("portal");
  await page.goto(link);
  await page.getByText("Nothing has been played yet").waitFor();

  await page.getByRole("link", { name: "Submit a job" }).click();
  const [editor, verdict] = [page.getByLabel("Job file"), page.locator("#verdict")];
  await editor.fill("command: x\n");
  await editor.pressSequentially("walltme: 5m");
  await verdict.getByText(/Line 2, column 1.*walltime/).waitFor();
  await editor.fill(JOB);
  await verdict.getByText("is not attached").waitFor();
  await page.getByLabel("Inputs").setInputFiles({ name: "greeting", mimeType: "text/plain", buffer: Buffer.from("grüße") });
  await verdict.getByText("3 processes in 3 subjobs").waitFor();
  await page.getByRole("button", { name: "Submit" }).click();

  await page.getByText("3 of 3 checked in").waitFor();
  await jobIs(page, "queued");
  await page.evaluate(() => (window.isSamePage = true));
  downbeat("barrier", "release", "last");
  await jobIs(page, "done");
  for (const site of ["north", "south", "west"]) {
    await page.locator("#log").getByText(`grüße ${site} ${MARKUP}`).waitFor();
  }
  assert.equal(await page.locator("#timeline .fill[data-state=running]").count(), 3);
  assert.equal(await page.locator("h1").textContent(), MARKUP);
  const output = await download(page, page.getByRole("link", { name: "south.html" }));
  assert.deepEqual(output, { name: "south.html", text: `grüße south ${MARKUP}\n` });
  assert.equal(await page.locator("main img").count(), 0);
  assert.ok(await page.evaluate(() => window.isSamePage));

  await page.getByRole("link", { name: "Jobs", exact: true }).click();
  await page.getByRole("link", { name: MARKUP }).waitFor();
  const id = downbeat("submit", "later.json");
  await page.getByRole("link", { name: "later" }).click();
  await page.getByRole("heading", { name: "Why it waits" }).waitFor();
  for (const [button, state] of [["Hold", "held"], ["Release", "waiting"]]) {
    await page.getByRole("button", { name: button }).click();
    await jobIs(page, state);
  }
  await page.getByRole("button", { name: "Cancel job" }).press("Enter");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await jobIs(page, "cancelled");
  assert.equal(JSON.parse(downbeat("status", id, "--json")).state, "cancelled");

  await page.goto(new URL("/submit?example=3", link).href);
  await editor.press("Control+Enter");
  await jobIs(page, "done");
  assert.equal(await page.locator(".step[data-state=done]").count(), 4);
  assert.equal(await page.locator(".edge").count(), 4);

  await page.setViewportSize({ width: 360, height: 700 });
  for (const path of [page.url(), `/jobs/${id}`, "/", "/plan", "/sites", "/usage", "/submit"]) {
    assert.equal((await page.goto(new URL(path, link).href)).status(), 200);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${path} is too wide`);
  }
  assert.deepEqual([...origins], [new URL(link).origin]);
});
