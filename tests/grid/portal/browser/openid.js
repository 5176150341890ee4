// Signs in at the `oidc-provider` package, which checks the client's secret, its address and PKCE.

import assert from "node:assert/strict";
import Provider from "oidc-provider";
import { browse } from "./chromium.js";

const [issuer, secret, ...portals] = process.argv.slice(2);
const provider = new Provider(issuer, {
  clients: [{ client_id: "portal", client_secret: secret, redirect_uris: portals.map((it) => `${it}/signed-in`) }],
  pkce: { required: () => true },
});
const server = provider.listen(new URL(issuer).port, "127.0.0.1").unref();

for (const portal of portals) {
  // The test's CA is in no browser.
  await browse({ ignoreHTTPSErrors: true }, async (page) => {
    const signIn = page.getByRole("link", { name: "Sign in at 127.0.0.1" });
    await page.goto(`${portal}/sites`);
    await signIn.click();
    await page.getByRole("link", { name: "Cancel" }).click();
    await page.getByText("The provider did not sign you in").waitFor();

    await page.goto(`${portal}/sites`);
    await signIn.click();
    await page.locator("[name=login]").fill("visitor");
    await page.locator("[name=password]").fill("any");
    await page.getByRole("button", { name: "Sign-in" }).click();
    const callback = page.waitForRequest(/\/signed-in\?/);
    await page.getByRole("button", { name: "Continue" }).click();
    await page.getByRole("heading", { name: "north" }).waitFor();
    assert.equal(await page.locator(".who [title]").getAttribute("title"), `/iss=${issuer}/sub=visitor`);

    await page.getByRole("button", { name: "Sign out" }).click();
    await signIn.waitFor();
    assert.equal((await page.goto((await callback).url())).status(), 401);
  });
}
server.closeAllConnections();
