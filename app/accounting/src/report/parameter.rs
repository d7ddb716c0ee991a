//! Reads and writes the parameters of a URL.

use std::fmt;
use std::str::FromStr;

use slicebook_model::text::{Text, did_you_mean, excerpt};

use super::error::ReportError;

/// One `name=value` of a URL, decoded.
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Parameter<'_> {
    /// A form sends its empty fields too, and they mean nothing.
    pub fn is_empty(self) -> bool {
        self.value.trim().is_empty()
    }

    /// The error that names this parameter.
    pub fn refuse(self, cause: &str) -> ReportError {
        ReportError::parameter(&excerpt(self.name), cause)
    }

    /// The error for a name that is none of these.
    pub fn refuse_unknown(self, names: &[&str]) -> ReportError {
        self.refuse(&format!("there is no such parameter. {}", did_you_mean(self.name, names)))
    }

    /// True or false. A name alone is true.
    pub fn flag(self) -> Result<bool, ReportError> {
        match self.value {
            "" | "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(self.refuse("write true or false.")),
        }
    }

    /// One of an enum's names.
    pub fn choice<T: FromStr<Err = String>>(self) -> Result<T, ReportError> {
        self.value.parse().map_err(|cause: String| self.refuse(&cause))
    }

    /// A date or time. The `+` of an offset arrives as a space if it was not escaped.
    pub fn time(self) -> Text {
        let text = self.value.trim();
        if text.contains('T') { text.replace(' ', "+").into() } else { text.into() }
    }
}

/// What follows a URL's `?`, as it is being written. Empty values are left out.
#[derive(Default)]
pub struct QueryString(String);

impl QueryString {
    pub fn add(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            form_urlencoded::Serializer::new(&mut self.0).append_pair(name, value);
        }
    }

    pub fn add_flag(&mut self, name: &str, is_on: bool) {
        self.add(name, is_on.then_some("true"));
    }

    pub fn add_number(&mut self, name: &str, number: Option<usize>) {
        self.add(name, number.map(|number| number.to_string()).as_deref());
    }
}

impl fmt::Display for QueryString {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // These are legal in a query, and a link that people can read is one that they trust.
        out.write_str(&self.0.replace("%3A", ":").replace("%2C", ",").replace("%2F", "/"))
    }
}
