// A real OpenID Connect issuer on loopback. It signs in whoever `login_hint` names, with no form.
// POST /keys gives it new private keys, of which it signs with the first. It prints its URL.
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const { default: Provider } = await import(createRequire(`${process.argv[2]}/`).resolve("oidc-provider"));
const GROUPS = { ann: ["finance", "staff"], bob: ["staff"] };
let provider, answer;

function start(keys) {
  provider = new Provider(`http://127.0.0.1:${server.address().port}`, {
    jwks: { keys },
    clientDefaults: { id_token_signed_response_alg: keys[0].alg },
    clients: [
      { client_id: "app", token_endpoint_auth_method: "none", redirect_uris: ["http://127.0.0.1/done"] },
    ],
    scopes: ["openid", "offline_access", "tools"],
    cookies: { keys: ["for tests"] },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    extraTokenClaims: (_, token) => ({ groups: GROUPS[token.accountId] }),
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (_, resource) => ({
          scope: "tools",
          audience: resource.endsWith("/mcp") ? "bridge" : "another",
          accessTokenFormat: "jwt",
          accessTokenTTL: resource.includes("brief") ? 1 : 600,
          jwt: { sign: { alg: keys[0].alg, kid: keys[0].kid } },
        }),
      },
    },
  });
  answer = provider.callback();
}

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = params.login_hint ?? "ann";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "");
  grant.addResourceScope(params.resource, "tools");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const server = createServer(async (request, response) => {
  if (request.url === "/keys") response.end(start(await json(request)));
  else if (request.url.startsWith("/interaction/")) await signIn(request, response);
  else answer(request, response);
}).listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
