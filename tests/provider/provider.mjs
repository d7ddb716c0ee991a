// A real OpenID provider with synthetic accounts, for the sign-in tests: `node provider.mjs PORT CALLBACK_URL`.
// Each account is named after its one group, and signs in by a click.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const accounts = ["finance", "searchers", "outsiders"];

const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "slicebook", client_secret: "synthetic-secret", redirect_uris: [callback] }],
  claims: { email: ["email"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, email: `${id}@example.com`, groups: [id] }) }),
});

async function interact(request, response) {
  const accountId = new URL(request.url, provider.issuer).searchParams.get("account");
  if (!accountId) {
    const links = accounts.map((name) => `<a href="?account=${name}">${name}</a>`);
    return response.setHeader("content-type", "text/html").end(`<main>${links.join(" ")}</main>`);
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

const rest = provider.callback();
const handle = (request, response) => (request.url.startsWith("/interaction/") ? interact : rest)(request, response);
createServer(handle).listen(Number(port), "127.0.0.1", () => console.error(`Listening at ${provider.issuer}`));
