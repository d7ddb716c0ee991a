//! The samples of a Prometheus text page. The parsing crates either split labels at every comma, or
//! refuse a metric whose series differ in their label names, as dcgm-exporter's do.

use crate::cluster::Labels;
use crate::text::Text;

pub const METRIC_NAME_LABEL: &str = "__name__";

/// Each sample's labels, its name among them, and its value. `wanted` spares reading the labels of others.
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
        Some((labels, rest.split_ascii_whitespace().next()?.parse().ok()?))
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
        let mut characters = quoted.trim_start().strip_prefix('"')?.chars();
        let mut value = Text::default();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => value.push(
                    characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                ),
                plain => value.push(plain),
            }
        }
        labels.insert(key.trim_end().into(), value);
        rest = characters.as_str();
    }
}
