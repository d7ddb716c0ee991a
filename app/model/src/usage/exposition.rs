//! Parses a `/metrics` page in Prometheus' text format.
//!
//! The parsing crates either split labels at every comma, or refuse a metric whose series differ
//! in their label names, as dcgm-exporter's do.

use crate::cluster::Labels;
use crate::text::Text;

pub const METRIC_NAME_LABEL: &str = "__name__";

/// The labels, with the name among them, and the value of each sample whose name is `wanted`.
/// Malformed lines are skipped.
pub fn samples<'a>(
    page: &'a str,
    wanted: impl Fn(&str) -> bool + 'a,
) -> impl Iterator<Item = (Labels, f64)> + 'a {
    page.lines().filter_map(move |line| {
        let line = line.trim_start();
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        if name.starts_with('#') || !wanted(name) {
            return None;
        }
        let mut labels = Labels::from([(METRIC_NAME_LABEL.into(), name.into())]);
        let rest = match rest.trim_start().strip_prefix('{') {
            Some(inside) => read_labels(inside, &mut labels)?,
            None => rest,
        };
        let value = rest.split_ascii_whitespace().next()?.parse().ok()?;
        Some((labels, value))
    })
}

/// Returns what follows the closing brace.
fn read_labels<'a>(mut rest: &'a str, labels: &mut Labels) -> Option<&'a str> {
    loop {
        rest = rest.trim_start_matches([',', ' ']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some(after);
        }
        let (key, quoted) = rest.split_once('=')?;
        let (value, after) = read_quoted(quoted.trim_start())?;
        labels.insert(key.trim_end().into(), value);
        rest = after;
    }
}

/// Returns the unescaped value, and what follows its closing quote.
fn read_quoted(text: &str) -> Option<(Text, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut value = Text::default();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => value.push('\n'),
                escaped => value.push(escaped),
            },
            plain => value.push(plain),
        }
    }
}
