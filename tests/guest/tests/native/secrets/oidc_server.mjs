// oidc-provider with rotating refresh tokens. It revokes the whole grant if one is used twice.
// Arguments: the folder of its node_modules, the tokens' life, the port, and a file with a key and a
// certificate. It writes the user's first refresh token to `first`, and logs each grant.

import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";

const [modules, life, port, , identity] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/node_modules/oidc-provider/lib/index.js`);

const provider = new Provider(`https://other.test:${port}`, {
  clients: [{
    client_id: "agent",
    client_secret: "the client's+secret/%",
    grant_types: ["authorization_code", "refresh_token", "client_credentials"],
    redirect_uris: ["https://other.test/back"],
  }],
  features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  rotateRefreshToken: true,
  ttl: { AccessToken: Number(life), ClientCredentials: 600, IdToken: 600, RefreshToken: 86400, Grant: 86400 },
});
provider.on("grant.success", ({ body, oidc }) =>
  console.log(JSON.stringify({ grant: oidc.params.grant_type, at: Date.now(), ...body })));
provider.on("grant.error", (_, error) => console.log(`refused: ${error.error}`));

const [accountId, scope] = ["ann", "openid offline_access"];
const grant = new provider.Grant({ accountId, clientId: "agent" });
grant.addOIDCScope(scope);
const [grantId, client] = [await grant.save(), await provider.Client.find("agent")];
const first = new provider.RefreshToken({ accountId, client, grantId, scope, gty: "authorization_code" });
writeFileSync("first", await first.save());

const [pem, serve] = [readFileSync(identity), provider.callback()];
createServer({ key: pem, cert: pem }, (request, response) =>
  request.url === "/echo" ? response.end(request.headers.authorization) : serve(request, response),
).listen(Number(port), "127.0.0.1", () => console.log("ready"));
