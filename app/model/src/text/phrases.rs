//! The phrases that error messages and notes share.

const EXCERPT_CHARACTERS_MAX: usize = 60;

/// The known name that `typed` is most likely a typo for.
pub fn closest_match<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(edits, name)| *edits <= (name.len() / 3).max(1))
        .min()
        .map(|(_, name)| name)
}

/// "Did you mean …?" where a name is close, or else the whole list.
pub fn did_you_mean(typed: &str, known: &[&str]) -> String {
    match closest_match(typed, known.iter().copied()) {
        Some(name) => format!("Did you mean `{name}`?"),
        None => format!("Choose from {}.", known.join(", ")),
    }
}

/// The first three of `count` names: "a, b, c and 4 more".
pub fn abbreviated_list(names: &[impl AsRef<str>], count: usize) -> String {
    let shown: Vec<&str> = names.iter().take(3).map(AsRef::as_ref).collect();
    match count.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A user's text, cut to a length that suits a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Text from a user's file, without the control characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// "1 node", "2,000 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count as u128), if count == 1 { "" } else { "s" })
}

/// A number with commas between groups of three digits.
pub fn thousands(number: u128) -> String {
    match number / 1000 {
        0 => number.to_string(),
        high => format!("{},{:03}", thousands(high), number % 1000),
    }
}
