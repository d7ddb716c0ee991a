//! Tokens, links and sessions are random secrets, of which only hashes are kept.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::digest;

/// The start of a hash names its secret in lists.
pub const ID_LENGTH: usize = 12;

/// 144 bits in 24 characters.
pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

pub fn secret_hash(secret: &str) -> String {
    digest(secret.as_bytes())
}

pub(super) fn id_of(hash: &str) -> String {
    hash.chars().take(ID_LENGTH).collect()
}
