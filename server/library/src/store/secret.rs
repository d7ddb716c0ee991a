//! The random secrets behind tokens, links and sessions. Only their hashes are stored.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::encoding::sha256_hex;

/// The characters of a hash that make up its id.
pub const ID_LENGTH: usize = 12;

/// 144 random bits, in 24 characters.
pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// The form in which a secret is stored and looked up.
pub fn secret_hash(secret: &str) -> String {
    sha256_hex(secret.as_bytes())
}

/// The start of a hash, by which it is listed and revoked.
pub fn id_from_hash(hash: &str) -> String {
    hash.chars().take(ID_LENGTH).collect()
}
