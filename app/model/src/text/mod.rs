//! Small helpers for text: the short string type, phrases for messages, and safe CSV output.

mod csv_output;
mod list;
mod named_enums;
mod phrases;

pub use crate::named_enum;
pub use csv_output::{as_spreadsheet_text, from_spreadsheet_text, to_csv};
pub use list::TextList;
pub use phrases::{
    abbreviated_list, closest_match, counted, did_you_mean, excerpt, printable, thousands,
};

/// A string that lives inline up to 24 bytes, as most Kubernetes names do.
pub type Text = compact_str::CompactString;

/// Twelve hex digits for ids and revisions. Stored ids depend on it, so it must not change.
pub fn short_hash(parts: impl serde::Serialize) -> Text {
    let json = serde_json::to_vec(&parts).expect("texts and numbers");
    format!("{:012x}", xxhash_rust::xxh3::xxh3_64(&json) >> 16).into()
}

/// Keeps only ASCII letters and digits, in lower case, so that spellings can be compared.
pub fn alphanumeric_lowercase(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Normalizes what someone searches for, to be compared with text in lower case.
pub fn search_term(search: Option<&str>) -> String {
    search.unwrap_or_default().trim().to_lowercase()
}
