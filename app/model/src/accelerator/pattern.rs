//! Matches names against the accelerator table's wildcard patterns.

/// Whether the whole name matches a pattern in which each `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut remaining) = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix))
    else {
        return false;
    };
    for literal in middle.split('*') {
        let Some((_, after)) = remaining.split_once(literal) else {
            return false;
        };
        remaining = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        for (pattern, name) in
            [("a*", "a"), ("*b", "ab"), ("a*b*c", "axbyc"), ("*b*", "b"), ("a", "a")]
        {
            assert!(matches_pattern(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a*a", "a"), ("a*", "ba"), ("a*b*c", "ac"), ("a", "ab")] {
            assert!(!matches_pattern(pattern, name), "{pattern} {name}");
        }
    }
}
