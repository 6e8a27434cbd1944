// A real OpenID Connect provider on loopback, for tests.
//
// It prints its issuer URL, and then reads the gateway's redirect URL from its input: each of the two needs the other's
// port. It prints "ready" once the client is registered, and ends when its input does.
//
// The client is `gridscope`, with the secret `s/ecret`, and must use PKCE. The login form accepts any name with any
// password. With the scope `groups`, the ID token of `alice` has the group `cms/ops`.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

import Provider from "oidc-provider";

const GROUPS = new Map([["alice", ["cms/ops"]]]);
const LIFETIME_SECONDS = 600;

function createProvider(issuer, redirectUrl) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const kinds = ["AccessToken", "AuthorizationCode", "Grant", "IdToken", "Interaction", "Session"];
  return new Provider(issuer, {
    clients: [{ client_id: "gridscope", client_secret: "s/ecret", redirect_uris: [redirectUrl] }],
    clientAuthMethods: ["client_secret_basic"],
    pkce: { required: () => true },
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { keys: [randomUUID()] },
    ttl: Object.fromEntries(kinds.map((kind) => [kind, LIFETIME_SECONDS])),
    claims: { openid: ["sub"], groups: ["groups"] },
    // By default a scope's claims are only at the UserInfo endpoint, which the gateway does not use.
    conformIdTokenClaims: false,
    findAccount: (_context, name) => ({
      accountId: name,
      claims: () => ({ sub: name, groups: GROUPS.get(name) ?? [] }),
    }),
  });
}

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const input = createInterface({ input: process.stdin });
input.on("close", () => process.exit());
// The gateway fetches the discovery document as it starts, before its redirect URL is known. Such a request waits.
const handler = once(input, "line").then(([redirectUrl]) => createProvider(issuer, redirectUrl).callback());
server.on("request", async (request, response) => (await handler)(request, response));

console.log(issuer);
await handler;
console.log("ready");
