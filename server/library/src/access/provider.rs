//! Signs people in through OpenID Connect, by the authorization code flow with PKCE.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::Args;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreIdToken, CoreProviderMetadata,
};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, SubjectIdentifier, TokenResponse,
    UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use slicebook_collector::http;
use slicebook_model::text::Text;
use url::Url;

use super::claims::Claims;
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

/// The `--oidc-*` options of `slicebook serve`.
#[derive(Args)]
pub struct OidcOptions {
    /// The provider's issuer URL. Register PUBLIC_URL/api/v1/callback with it
    #[arg(
        long,
        env = "SLICEBOOK_OIDC_ISSUER",
        value_name = "URL",
        requires_all = ["oidc_client_id", "oidc_role", "public_url"]
    )]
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
    /// GROUP=admin, GROUP=viewer or GROUP=viewer:FILTER. Repeat it, or give one a line. Others
    /// cannot sign in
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

impl OidcOptions {
    /// `None` if no provider is configured. It is not contacted until someone signs in.
    pub fn provider(&self, public_url: Option<&Url>) -> Result<Option<OidcProvider>> {
        let (Some(issuer), Some(client_id), Some(public_url)) =
            (&self.oidc_issuer, &self.oidc_client_id, public_url)
        else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer.clone()).context("--oidc-issuer takes a URL")?;
        let is_loopback = issuer.url().host_str().is_some_and(http::is_loopback);
        ensure!(
            issuer.url().scheme() == "https" || is_loopback,
            "--oidc-issuer must be https, since its keys decide who is an admin"
        );
        Ok(Some(OidcProvider {
            issuer,
            client_id: ClientId::new(client_id.clone()),
            client_secret: self.oidc_client_secret.clone().map(ClientSecret::new),
            callback: RedirectUrl::from_url(public_url.join("api/v1/callback")?),
            groups_claim: self.oidc_groups_claim.clone(),
            scopes: self.oidc_scopes.iter().map(|name| Scope::new(name.trim().into())).collect(),
            agent: http::agent(self.oidc_ca_file.as_deref(), TIMEOUT)?,
            discovery: Mutex::default(),
            roles: GroupRoles::parse(&self.oidc_role)?,
        }))
    }
}

/// The client of one OpenID provider. Its calls block.
pub struct OidcProvider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    callback: RedirectUrl,
    groups_claim: String,
    scopes: Vec<Scope>,
    agent: ureq::Agent,
    discovery: Mutex<Option<Discovery>>,
    pub roles: GroupRoles,
}

/// The provider's settings and keys, as they were last fetched.
struct Discovery {
    fetched_at: Instant,
    metadata: CoreProviderMetadata,
}

/// A sign-in that has begun. It waits in a cookie, so that any server can finish it.
#[derive(Serialize, Deserialize)]
pub struct SignInAttempt {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    /// The query string of the page to go back to.
    pub back: String,
}

impl OidcProvider {
    /// Returns where to send the person, and what to remember until they are back.
    pub fn begin(&self, back: String) -> Result<(Url, SignInAttempt)> {
        let metadata = self.metadata()?;
        let mut scopes = self.scopes.clone();
        // Some providers refuse a scope that they do not have.
        if let Some(supported) = metadata.scopes_supported() {
            scopes.retain(|scope| supported.contains(scope));
        }
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = self
            .client(metadata)
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes)
            .set_pkce_challenge(challenge)
            .url();
        Ok((url, SignInAttempt { state: state.into_secret(), nonce, verifier, back }))
    }

    /// Trades the code that the person came back with for their verified identity.
    pub fn finish(&self, attempt: SignInAttempt, state: &str, code: &str) -> Result<Principal> {
        ensure!(state == attempt.state, "it was not begun in this browser");
        let client = self.client(self.metadata()?);
        let fetch = |request| self.fetch(request);
        let tokens = client
            .exchange_code(AuthorizationCode::new(code.into()))?
            .set_pkce_verifier(attempt.verifier)
            .request(&fetch)
            .context("the provider refused the code")?;
        let id_token = tokens.id_token().context("the provider gave no ID token")?;
        let (subject, mut claims) = self.verify(&client, id_token, &attempt.nonce)?;
        // Many providers give the groups only at their UserInfo endpoint.
        if claims.groups(&self.groups_claim).is_empty()
            && let Ok(request) =
                client.user_info(tokens.access_token().clone(), Some(subject.clone()))
        {
            let info: UserInfoClaims<Claims, CoreGenderClaim> =
                request.request(&fetch).context("the provider does not tell the groups")?;
            let Claims(more) = serde_json::from_value(serde_json::to_value(info)?)?;
            claims.0.extend(more);
        }
        Ok(self.person(&subject, &claims))
    }

    /// Checks an ID token, and returns its subject and all its claims.
    fn verify(
        &self,
        client: &Client,
        id_token: &CoreIdToken,
        nonce: &Nonce,
    ) -> Result<(SubjectIdentifier, Claims)> {
        // Other audiences are allowed only if this client is the authorized party.
        let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified = id_token.claims(&verifier, nonce).context("the ID token is not valid")?;
        let is_for_this_client = match verified.authorized_party() {
            Some(party) => *party == self.client_id,
            None => verified.audiences().len() == 1,
        };
        ensure!(is_for_this_client, "the ID token was made for another client");
        // The library keeps only the standard claims, so the verified payload is read again.
        let jwt = id_token.to_string();
        let payload = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap_or_default())?;
        Ok((verified.subject().clone(), serde_json::from_slice(&payload)?))
    }

    /// Keeps only the groups that have a role.
    fn person(&self, subject: &SubjectIdentifier, claims: &Claims) -> Principal {
        let name: Text = claims.display_name().unwrap_or(subject).chars().take(200).collect();
        let groups = claims.groups(&self.groups_claim);
        let groups_with_role: Vec<String> = groups
            .iter()
            .filter(|group| self.roles.contains(group))
            .map(ToString::to_string)
            .collect();
        if groups_with_role.is_empty() {
            let claims = claims.0.keys();
            tracing::warn!(?name, ?groups, ?claims, "someone has no group that --oidc-role names");
        }
        let id = format!("{} {}", self.issuer.as_str(), subject.as_str());
        Principal::Person { id, name, groups: groups_with_role }
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Client {
        CoreClient::from_provider_metadata(
            metadata,
            self.client_id.clone(),
            self.client_secret.clone(),
        )
        .set_redirect_uri(self.callback.clone())
    }

    fn metadata(&self) -> Result<CoreProviderMetadata> {
        if let Some(discovery) = &*self.lock_discovery()
            && discovery.fetched_at.elapsed() < DISCOVER_EVERY
        {
            return Ok(discovery.metadata.clone());
        }
        let metadata = CoreProviderMetadata::discover(&self.issuer, &|request| self.fetch(request))
            .context("the provider's settings cannot be read")?;
        *self.lock_discovery() =
            Some(Discovery { fetched_at: Instant::now(), metadata: metadata.clone() });
        Ok(metadata)
    }

    fn lock_discovery(&self) -> MutexGuard<'_, Option<Discovery>> {
        self.discovery.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The HTTP client that the OpenID library calls.
    fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, ureq::Error> {
        let (head, body) = request.into_parts();
        let response = if body.is_empty() {
            self.agent.run(ureq::http::Request::from_parts(head, ()))?
        } else {
            self.agent.run(ureq::http::Request::from_parts(head, body))?
        };
        let (head, mut body) = response.into_parts();
        Ok(HttpResponse::from_parts(head, body.read_to_vec()?))
    }
}
