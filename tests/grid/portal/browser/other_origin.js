// A page on another port of the portal's own host, to which the browser does lend the cookie.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { browse, downbeat, jobIs } from "./chromium.js";

const link = new URL(downbeat("portal"));
const job = `${link.origin}/jobs/last`;
const form = `<form method="post" action="${job}"><button name="action" value="cancel">Go</button></form>`;
const server = createServer((_, answer) => answer.setHeader("content-type", "text/html").end(form));
await once(server.listen(0, "127.0.0.1").unref(), "listening");

await browse({}, async (page) => {
  await page.goto(link.href);
  await page.goto(`http://${link.hostname}:${server.address().port}/`);
  assert.equal(await page.evaluate((job) => fetch(job, { credentials: "include" }).then(() => "read", () => "blocked"), job), "blocked");
  const [answer] = await Promise.all([page.waitForResponse(job), page.getByRole("button").click()]);
  assert.match(await answer.request().headerValue("cookie"), /downbeat-session/);
  assert.equal(answer.status(), 403);
  await page.getByText("another site").waitFor();
  await page.goto(job);
  await jobIs(page, "running");
});
server.closeAllConnections();
