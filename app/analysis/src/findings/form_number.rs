//! A number in an edit, which programs send as JSON and HTML forms send as text.

use schemars::JsonSchema;
use serde::Deserialize;
use slicebook_model::text::Text;

/// A number, or the text of one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum FormNumber {
    Number(f64),
    Text(Text),
}

/// The number, if it is above zero and at most `max`. `None` if the field is missing or blank.
pub(super) fn positive_number(
    field: Option<&FormNumber>,
    max: f64,
    error: &str,
) -> Result<Option<f64>, String> {
    let value = match field {
        None => return Ok(None),
        Some(FormNumber::Text(text)) if text.trim().is_empty() => return Ok(None),
        Some(FormNumber::Text(text)) => text.trim().parse().map_err(|_| error)?,
        Some(FormNumber::Number(value)) => *value,
    };
    if value > 0.0 && value <= max { Ok(Some(value)) } else { Err(error.into()) }
}
