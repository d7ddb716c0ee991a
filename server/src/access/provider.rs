//! Signs people in through OpenID Connect: the code flow, with PKCE. Its calls block.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreProviderMetadata};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slicebook_collector::http;
use url::Url;

use super::groups::GroupRoles;
use crate::store::Principal;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can begin to sign in, so the provider's settings and keys are fetched at most this often.
const DISCOVER_EVERY: Duration = Duration::from_secs(60);

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

#[derive(Args)]
pub struct Options {
    /// The provider's issuer URL. Register PUBLIC_URL/api/v1/callback with it
    #[arg(long, env = "SLICEBOOK_OIDC_ISSUER", value_name = "URL", requires_all = ["oidc_client_id", "oidc_role", "public_url"])]
    oidc_issuer: Option<String>,
    #[arg(long, env = "SLICEBOOK_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Prefer the variable, which other users cannot see
    #[arg(long, env = "SLICEBOOK_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// GROUP=admin, GROUP=viewer or GROUP=viewer:FILTER. Repeat it, or give one a line. Others cannot sign in
    #[arg(long, env = "SLICEBOOK_OIDC_ROLE", value_name = "MAPPING", value_delimiter = '\n', requires = "oidc_issuer")]
    oidc_role: Vec<String>,
    /// The claim that lists a person's groups
    #[arg(long, env = "SLICEBOOK_OIDC_GROUPS_CLAIM", value_name = "NAME", default_value = "groups")]
    oidc_groups_claim: String,
    /// PEM certificates to trust for the provider, in place of the public ones
    #[arg(long, env = "SLICEBOOK_OIDC_CA_FILE", value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
}

pub struct Provider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    callback: RedirectUrl,
    groups_claim: String,
    agent: ureq::Agent,
    discovered: Mutex<Option<(Instant, CoreProviderMetadata)>>,
    pub roles: GroupRoles,
}

/// It waits in a cookie while its person is at the provider, so that any server can finish it.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    /// The query string of the page to go back to.
    pub back: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(HashMap<String, Value>);

impl AdditionalClaims for OtherClaims {}

impl Options {
    pub fn provider(&self, public_url: Option<&Url>) -> Result<Option<Provider>> {
        let (Some(issuer), Some(id), Some(public_url)) = (&self.oidc_issuer, &self.oidc_client_id, public_url) else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer.clone()).context("--oidc-issuer takes a URL")?;
        let is_loopback = matches!(issuer.url().host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        ensure!(
            issuer.url().scheme() == "https" || is_loopback,
            "--oidc-issuer must be https, since its keys decide who is an admin"
        );
        Ok(Some(Provider {
            issuer,
            client_id: ClientId::new(id.clone()),
            client_secret: self.oidc_client_secret.clone().map(ClientSecret::new),
            callback: RedirectUrl::from_url(public_url.join("api/v1/callback")?),
            groups_claim: self.oidc_groups_claim.clone(),
            agent: http::agent(self.oidc_ca_file.as_deref(), TIMEOUT)?,
            discovered: Mutex::default(),
            roles: GroupRoles::read(&self.oidc_role)?,
        }))
    }
}

impl Provider {
    fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, ureq::Error> {
        let (head, body) = request.into_parts();
        let reply = match body.is_empty() {
            true => self.agent.run(ureq::http::Request::from_parts(head, ())),
            false => self.agent.run(ureq::http::Request::from_parts(head, body)),
        };
        let (head, mut body) = reply?.into_parts();
        Ok(HttpResponse::from_parts(head, body.read_to_vec()?))
    }

    fn metadata(&self) -> Result<CoreProviderMetadata> {
        let discovered = || self.discovered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, metadata)) = discovered().as_ref().filter(|(time, _)| time.elapsed() < DISCOVER_EVERY) {
            return Ok(metadata.clone());
        }
        let metadata = CoreProviderMetadata::discover(&self.issuer, &|request| self.fetch(request))
            .context("the provider's settings cannot be read")?;
        *discovered() = Some((Instant::now(), metadata.clone()));
        Ok(metadata)
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        CoreClient::from_provider_metadata(metadata, self.client_id.clone(), self.client_secret.clone())
            .set_redirect_uri(self.callback.clone())
    }

    /// Where to send the person.
    pub fn begin(&self, back: String) -> Result<(Url, Attempt)> {
        let (metadata, (challenge, verifier)) = (self.metadata()?, PkceCodeChallenge::new_random_sha256());
        // Some providers refuse a scope that they do not have.
        let offered = metadata.scopes_supported().cloned().unwrap_or_default();
        let scopes = ["profile", "email", "groups"]
            .map(|name| Scope::new(name.into()))
            .into_iter()
            .filter(|scope| offered.contains(scope));
        let client = self.client(metadata);
        let request =
            client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
        let (url, state, nonce) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        Ok((url, Attempt { state: state.into_secret(), nonce, verifier, back }))
    }

    pub fn finish(&self, attempt: Attempt, state: &str, code: &str) -> Result<Principal> {
        ensure!(state == attempt.state, "it was not begun in this browser");
        let (client, fetch) = (self.client(self.metadata()?), |request| self.fetch(request));
        let exchange = client.exchange_code(AuthorizationCode::new(code.into()))?.set_pkce_verifier(attempt.verifier);
        let tokens = exchange.request(&fetch).context("the provider refused the code")?;
        let id_token = tokens.id_token().context("the provider gave no ID token")?;
        let subject = id_token
            .claims(&client.id_token_verifier(), &attempt.nonce)
            .context("the ID token is not valid")?
            .subject()
            .clone();
        // Now that it is verified, its claims are read by name. Many providers tell some only at their UserInfo endpoint.
        let payload = BASE64_URL_SAFE_NO_PAD.decode(id_token.to_string().split('.').nth(1).unwrap_or_default())?;
        let mut claims: HashMap<String, Value> = serde_json::from_slice(&payload)?;
        if let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject.clone()))
            && !claims.contains_key(&self.groups_claim)
        {
            let info: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request(&fetch).context("the provider does not tell the groups")?;
            claims.extend(serde_json::from_value::<HashMap<String, Value>>(serde_json::to_value(info)?)?);
        }
        let groups = claims
            .get(&self.groups_claim)
            .map_or(&[][..], |claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
        let name = ["email", "preferred_username", "name"].iter().find_map(|&claim| claims.get(claim)?.as_str());
        Ok(Principal::Person {
            id: format!("{} {}", self.issuer.as_str(), subject.as_str()),
            name: name.unwrap_or(&subject).chars().take(200).collect(),
            groups: groups
                .iter()
                .filter_map(Value::as_str)
                .filter(|group| self.roles.names(group))
                .map(String::from)
                .collect(),
        })
    }
}
