//! The server's two cookies, and their attributes.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum_extra::extract::cookie::{Cookie, SameSite};
use slicebook_model::time::{MINUTE, Seconds};

use super::error::{HttpError, internal_error};
use super::state::AppState;
use crate::store::{Principal, SESSION_SECONDS};

/// Holds only a session's random secret.
pub const SESSION_COOKIE: &str = "slicebook";
/// Holds a sign-in attempt while its user is at the OpenID provider.
pub const ATTEMPT_COOKIE: &str = "slicebook_attempt";
const ATTEMPT_SECONDS: Seconds = 10 * MINUTE;

impl AppState {
    /// Begins a session, and returns its cookie.
    pub(super) async fn begin_session(
        &self,
        request: &HeaderMap,
        principal: &Principal,
    ) -> Result<Cookie<'static>, HttpError> {
        let secret = self.store.begin_session(principal).await.map_err(internal_error)?;
        Ok(self.cookie(request, SESSION_COOKIE, secret, SESSION_SECONDS))
    }

    pub(super) fn attempt_cookie(&self, request: &HeaderMap, attempt: String) -> Cookie<'static> {
        self.cookie(request, ATTEMPT_COOKIE, attempt, ATTEMPT_SECONDS)
    }

    /// Makes the browser drop the cookie of this name.
    pub(super) fn expired_cookie(
        &self,
        request: &HeaderMap,
        name: &'static str,
    ) -> Cookie<'static> {
        self.cookie(request, name, String::new(), 0)
    }

    /// It has no `Path`, so it applies to the API's path wherever the server is mounted.
    fn cookie(
        &self,
        request: &HeaderMap,
        name: &'static str,
        value: String,
        max_age: Seconds,
    ) -> Cookie<'static> {
        let is_https = match request.get(header::ORIGIN) {
            Some(origin) => origin.as_bytes().starts_with(b"https:"),
            None => self.access.public_url.as_ref().is_some_and(|url| url.scheme() == "https"),
        };
        // The attempt must come back with the provider's redirect, which is from another site.
        let same_site = if name == ATTEMPT_COOKIE { SameSite::Lax } else { SameSite::Strict };
        let max_age = Duration::from_secs(max_age as u64).try_into().expect("it is under a day");
        Cookie::build((name, value))
            .max_age(max_age)
            .http_only(true)
            .same_site(same_site)
            .secure(is_https)
            .build()
    }
}
