//! Signs people in through OpenID Connect: the code flow, with PKCE. Its calls block.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slicebook_collector::http;
use slicebook_model::text::Text;
use url::Url;

use super::groups::GroupRoles;
use crate::store::Principal;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can begin to sign in, so the provider's settings and keys are fetched at most this often.
const DISCOVER_EVERY: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Args)]
pub struct OidcOptions {
    /// The provider's issuer URL. Register PUBLIC_URL/api/v1/callback with it
    #[arg(long, env = "SLICEBOOK_OIDC_ISSUER", value_name = "URL", requires_all = ["oidc_client_id", "oidc_role", "public_url"])]
    oidc_issuer: Option<String>,
    #[arg(long, env = "SLICEBOOK_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Prefer the variable, which other users cannot see
    #[arg(
        long,
        env = "SLICEBOOK_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        hide_env_values = true
    )]
    oidc_client_secret: Option<String>,
    /// GROUP=admin, GROUP=viewer or GROUP=viewer:FILTER. Repeat it, or give one a line. Others cannot sign in
    #[arg(
        long,
        env = "SLICEBOOK_OIDC_ROLE",
        value_name = "MAPPING",
        value_delimiter = '\n',
        requires = "oidc_issuer"
    )]
    oidc_role: Vec<String>,
    /// The scopes to ask for, of which those that the provider does not list are left out
    #[arg(
        long,
        env = "SLICEBOOK_OIDC_SCOPES",
        value_name = "SCOPES",
        value_delimiter = ',',
        default_value = "profile,email,groups"
    )]
    oidc_scopes: Vec<String>,
    /// The claim that lists a person's groups. Dots lead into an object
    #[arg(
        long,
        env = "SLICEBOOK_OIDC_GROUPS_CLAIM",
        value_name = "NAME",
        default_value = "groups"
    )]
    oidc_groups_claim: String,
    /// PEM certificates to trust for the provider, in place of the public ones
    #[arg(long, env = "SLICEBOOK_OIDC_CA_FILE", value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
}

pub struct OidcProvider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    callback: RedirectUrl,
    groups_claim: String,
    scopes: Vec<Scope>,
    agent: ureq::Agent,
    discovered: Mutex<Option<(Instant, CoreProviderMetadata)>>,
    pub roles: GroupRoles,
}

/// It waits in a cookie while its person is at the provider, so that any server can finish it.
#[derive(Serialize, Deserialize)]
pub struct SignInAttempt {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    /// The query string of the page to go back to.
    pub back: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims(HashMap<String, Value>);

impl AdditionalClaims for OtherClaims {}

impl OidcOptions {
    pub fn provider(&self, public_url: Option<&Url>) -> Result<Option<OidcProvider>> {
        let (Some(issuer), Some(id), Some(public_url)) =
            (&self.oidc_issuer, &self.oidc_client_id, public_url)
        else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer.clone()).context("--oidc-issuer takes a URL")?;
        let is_loopback =
            issuer.url().host_str().is_some_and(slicebook_collector::http::is_loopback);
        ensure!(
            issuer.url().scheme() == "https" || is_loopback,
            "--oidc-issuer must be https, since its keys decide who is an admin"
        );
        Ok(Some(OidcProvider {
            issuer,
            client_id: ClientId::new(id.clone()),
            client_secret: self.oidc_client_secret.clone().map(ClientSecret::new),
            callback: RedirectUrl::from_url(public_url.join("api/v1/callback")?),
            groups_claim: self.oidc_groups_claim.clone(),
            scopes: self.oidc_scopes.iter().map(|name| Scope::new(name.trim().into())).collect(),
            agent: http::agent(self.oidc_ca_file.as_deref(), TIMEOUT)?,
            discovered: Mutex::default(),
            roles: GroupRoles::read(&self.oidc_role)?,
        }))
    }
}

impl OidcProvider {
    fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, ureq::Error> {
        let (head, body) = request.into_parts();
        let reply = if body.is_empty() {
            self.agent.run(ureq::http::Request::from_parts(head, ()))
        } else {
            self.agent.run(ureq::http::Request::from_parts(head, body))
        };
        let (head, mut body) = reply?.into_parts();
        Ok(HttpResponse::from_parts(head, body.read_to_vec()?))
    }

    fn metadata(&self) -> Result<CoreProviderMetadata> {
        let discovered = || self.discovered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, metadata)) =
            discovered().as_ref().filter(|(time, _)| time.elapsed() < DISCOVER_EVERY)
        {
            return Ok(metadata.clone());
        }
        let metadata = CoreProviderMetadata::discover(&self.issuer, &|request| self.fetch(request))
            .context("the provider's settings cannot be read")?;
        *discovered() = Some((Instant::now(), metadata.clone()));
        Ok(metadata)
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        CoreClient::from_provider_metadata(
            metadata,
            self.client_id.clone(),
            self.client_secret.clone(),
        )
        .set_redirect_uri(self.callback.clone())
    }

    /// Where to send the person.
    pub fn begin(&self, back: String) -> Result<(Url, SignInAttempt)> {
        let metadata = self.metadata()?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        // Some providers refuse a scope that they do not have.
        let offered = metadata.scopes_supported().cloned();
        let scopes = self
            .scopes
            .iter()
            .filter(|scope| offered.as_ref().is_none_or(|all| all.contains(scope)))
            .cloned();
        let client = self.client(metadata);
        let request = client.authorize_url(
            CoreAuthenticationFlow::AuthorizationCode,
            CsrfToken::new_random,
            Nonce::new_random,
        );
        let (url, state, nonce) = request.add_scopes(scopes).set_pkce_challenge(challenge).url();
        Ok((url, SignInAttempt { state: state.into_secret(), nonce, verifier, back }))
    }

    pub fn finish(&self, attempt: SignInAttempt, state: &str, code: &str) -> Result<Principal> {
        ensure!(state == attempt.state, "it was not begun in this browser");
        let client = self.client(self.metadata()?);
        let fetch = |request| self.fetch(request);
        let exchange = client
            .exchange_code(AuthorizationCode::new(code.into()))?
            .set_pkce_verifier(attempt.verifier);
        let tokens = exchange.request(&fetch).context("the provider refused the code")?;
        let id_token = tokens.id_token().context("the provider gave no ID token")?;
        let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified =
            id_token.claims(&verifier, &attempt.nonce).context("the ID token is not valid")?;
        let is_ours = verified
            .authorized_party()
            .map_or(verified.audiences().len() == 1, |party| *party == self.client_id);
        ensure!(is_ours, "the ID token was made for another client");
        let subject = verified.subject().clone();
        // Now that it is verified, its claims are read by name. Many providers tell some only at their UserInfo endpoint.
        let payload = BASE64_URL_SAFE_NO_PAD
            .decode(id_token.to_string().split('.').nth(1).unwrap_or_default())?;
        let mut claims: HashMap<String, Value> = serde_json::from_slice(&payload)?;
        if let Ok(request) = client.user_info(tokens.access_token().clone(), Some(subject.clone()))
            && self.groups(&claims).is_empty()
        {
            let info: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request(&fetch).context("the provider does not tell the groups")?;
            claims.extend(serde_json::from_value::<HashMap<String, Value>>(serde_json::to_value(
                info,
            )?)?);
        }
        let groups = self.groups(&claims);
        let name = ["email", "preferred_username", "name"]
            .iter()
            .find_map(|&name| claim(&claims, name)?.as_str());
        let name: Text = name.unwrap_or(&subject).chars().take(200).collect();
        let known: Vec<String> = groups
            .iter()
            .filter(|group| self.roles.names(group))
            .map(ToString::to_string)
            .collect();
        if known.is_empty() {
            tracing::warn!(?name, ?groups, claims = ?claims.keys(), "someone has no group that --oidc-role names");
        }
        Ok(Principal::Person {
            id: format!("{} {}", self.issuer.as_str(), subject.as_str()),
            name,
            groups: known,
        })
    }

    fn groups<'a>(&self, claims: &'a HashMap<String, Value>) -> Vec<&'a str> {
        let found = claim(claims, &self.groups_claim)
            .map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        found.into_iter().flatten().filter_map(Value::as_str).collect()
    }
}

/// An address that its owner merely typed in counts as missing.
fn claim<'a>(claims: &'a HashMap<String, Value>, name: &str) -> Option<&'a Value> {
    let is_unverified = name == "email"
        && claims.get("email_verified").is_some_and(|is| *is == false || is == "false");
    let mut path = name.split('.');
    let nested = || {
        path.next().and_then(|first| path.try_fold(claims.get(first)?, |value, key| value.get(key)))
    };
    claims.get(name).or_else(nested).filter(|_| !is_unverified)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn claims_may_be_nested_and_an_unverified_address_is_none() {
        let claims = json!({"realm": {"roles": ["a"]}, "https://x.example/g": "b", "email": "a@example.com", "email_verified": "false"});
        let claims = serde_json::from_value(claims).unwrap();
        let found = ["realm.roles", "https://x.example/g", "email"]
            .map(|name| super::claim(&claims, name).cloned());
        assert_eq!(found, [Some(json!(["a"])), Some(json!("b")), None]);
    }
}
