//! Formats the times on the Access page.

/// An RFC 3339 time as "2026-11-02 09:30". Parsing it would add a date library to the page.
pub fn to_the_minute(time: &str) -> String {
    time.replace('T', " ").chars().take(16).collect()
}
