//! SQL's `LIKE` patterns: `%` is any text, `_` one character, and `\` makes the next one literal.

/// The literal texts before, between and after a pattern's wildcards.
pub fn literals(pattern: &str) -> Vec<String> {
    let mut literals = Vec::new();
    let mut literal = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => literals.push(std::mem::take(&mut literal)),
            '\\' => literal.push(characters.next().unwrap_or('\\')),
            plain => literal.push(plain),
        }
    }
    literals.push(literal);
    literals
}

/// The pattern that matches exactly this text.
pub fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// Undoes [`escape`].
pub fn unescape(pattern: &str) -> String {
    let mut text = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
        } else if let Some(escaped) = characters.next() {
            text.push(escaped);
        }
    }
    text
}

/// Whether a value matches. Only the latest `%` is retried, so the work is at most pattern × value.
pub fn like(pattern: &str, value: &str) -> bool {
    let mut pattern = pattern.chars();
    let mut value = value.chars();
    let mut retry = None;
    loop {
        let matched = match pattern.next() {
            Some('%') => {
                retry = Some((pattern.clone(), value.clone()));
                true
            }
            Some('_') => value.next().is_some(),
            Some('\\') => value.next() == pattern.next().or(Some('\\')),
            Some(literal) => value.next() == Some(literal),
            None if value.as_str().is_empty() => return true,
            None => false,
        };
        if !matched {
            let Some((after_wildcard, rest)) = &mut retry else { return false };
            if rest.next().is_none() {
                return false;
            }
            pattern = after_wildcard.clone();
            value = rest.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_follows_sql() {
        let matching = [
            ("ml-%", "ml-a"),
            ("%", ""),
            ("a%b%c", "abbcbc"),
            ("_é", "éé"),
            ("100\\%", "100%"),
            ("%a", "aa"),
        ];
        let failing = [
            ("ml-%", "xml-a"),
            ("_", ""),
            ("a%b", "abc"),
            ("100\\%", "1000"),
            ("a", "A"),
            ("", "a"),
        ];
        assert!(matching.iter().all(|(pattern, value)| like(pattern, value)));
        assert!(!failing.iter().any(|(pattern, value)| like(pattern, value)));
    }
}
