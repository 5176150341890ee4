// Headless Chromium, which can reach only this machine, and the commands of the grid's user.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const PATIENCE = 60_000;

export const downbeat = (...words) => execFileSync(process.env.DOWNBEAT, words, { encoding: "utf8" }).trim();

// Fails if any page throws, opens a dialog, or breaks its Content-Security-Policy.
export async function browse(options, visit) {
  const browser = await chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost"],
  });
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE);
  const faults = [];
  context.on("weberror", (error) => faults.push(error.error().message));
  context.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  context.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  const page = await context.newPage();
  try {
    await visit(page, context);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, page.url(), await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

export const jobIs = (page, state) => page.locator(`.heading .state[data-state=${state}]`).waitFor();

export async function download(page, link) {
  const [file] = await Promise.all([page.waitForEvent("download"), link.click()]);
  const chunks = await (await file.createReadStream()).toArray();
  return { name: file.suggestedFilename(), text: Buffer.concat(chunks).toString() };
}
