//! Short strings, and the phrases that messages share.

/// A string that lives inline up to 24 bytes, as most Kubernetes names do.
pub type Text = compact_str::CompactString;

/// The known name that `typed` is most likely a slip for.
pub fn closest_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(edits, name)| *edits <= (name.len() / 3).max(1))
        .min()
        .map(|(_, name)| name)
}

/// "Did you mean …?" where a name is close, else the whole list.
pub fn did_you_mean(typed: &str, known: &[&str]) -> String {
    match closest_match(typed, known.iter().copied()) {
        Some(name) => format!("Did you mean `{name}`?"),
        None => format!("Choose from {}.", known.join(", ")),
    }
}

/// The first few names of `count`: "a, b, c and 4 more".
pub fn abbreviated_list(names: &[impl AsRef<str>], count: usize) -> String {
    let shown: Vec<&str> = names.iter().take(3).map(AsRef::as_ref).collect();
    match count.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Users' text, cut to a length that suits a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A short digest, for ids and revisions. Stored ids depend on it.
pub fn short_hash(parts: impl serde::Serialize) -> Text {
    let json = serde_json::to_vec(&parts).expect("texts and numbers");
    format!("{:012x}", xxhash_rust::xxh3::xxh3_64(&json) >> 16).into()
}

/// Lower-case letters and digits only.
pub fn alphanumeric_lowercase(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Text from users' files, without the control characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// "1 node", "2,000 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count as u128), if count == 1 { "" } else { "s" })
}

/// Digits in groups of three.
pub fn thousands(number: u128) -> String {
    match number / 1000 {
        0 => number.to_string(),
        high => format!("{},{:03}", thousands(high), number % 1000),
    }
}

/// What a spreadsheet takes for the start of a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// A cell that a spreadsheet shows as text instead of running it.
pub fn as_spreadsheet_text(cell: &str) -> std::borrow::Cow<'_, str> {
    if cell.trim_start_matches(' ').starts_with(FORMULA_STARTS) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

pub fn from_spreadsheet_text(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell)
}

/// Lines of equal length as CSV.
pub fn to_csv(
    lines: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<[u8]>>>,
) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    lines
        .into_iter()
        .try_for_each(|line| writer.write_record(line))
        .expect("equal lines go into memory");
    String::from_utf8(writer.into_inner().expect("memory takes any write"))
        .expect("the cells were text")
}

/// Declares an enum whose variants have fixed names in URLs, JSON and messages.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $text)] $variant),+ }

        impl $name {
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];
            pub const NAMES: [&'static str; [$($text),+].len()] = [$($text),+];

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(typed: &str) -> Result<Self, String> {
                Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(typed)).ok_or_else(|| {
                    let hint = $crate::text::did_you_mean(typed, &Self::NAMES);
                    format!("`{}` is not known. {hint}", $crate::text::excerpt(typed))
                })
            }
        }
    };
}
pub use named_enum;

/// What someone searches for, as it is compared with text in lower case.
pub fn search_term(search: Option<&str>) -> String {
    search.unwrap_or_default().trim().to_lowercase()
}
