//! What is posted to a topic, in a server and in the browser's worker alike.

use std::fmt;

use super::{AnswerError, Ownership, Topic};
use crate::price::{PriceEdit, PriceError, read_sheet};
use crate::report::check_rules;
use crate::terms::{Rule, Terms};
use crate::text::{counted, excerpt};

pub enum Edit {
    Prices(PriceEdit),
    Rules(Vec<Rule>),
}

impl Edit {
    pub fn read(topic: Topic, body: &[u8]) -> Result<Edit, AnswerError> {
        let edit = match topic {
            Topic::Prices => serde_json::from_slice(body)
                .map(Edit::Prices)
                .map_err(|error| format!("this is not a price edit: {error}")),
            Topic::PricesCsv => {
                read_sheet(body).map(|rows| Edit::Prices(PriceEdit::Add(rows))).map_err(|error| error.to_string())
            }
            Topic::Ownership => serde_json::from_slice(body)
                .map_err(|error| format!("these are not ownership rules: {error}"))
                .and_then(|Ownership { rules, .. }| check_rules(&rules).map(|()| Edit::Rules(rules))),
            other => Err(format!("`{}` can only be read.", other.name())),
        };
        edit.map_err(AnswerError::BadEdit)
    }

    pub fn of(&self, terms: &Terms) -> Result<Terms, PriceError> {
        Ok(match self {
            Edit::Prices(edit) => Terms { prices: terms.prices.edited(edit)?, ..terms.clone() },
            Edit::Rules(rules) => Terms { rules: rules.as_slice().into(), ..terms.clone() },
        })
    }
}

/// For the record of changes.
impl fmt::Display for Edit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rules = match self {
            Edit::Prices(edit) => return edit.fmt(out),
            Edit::Rules(rules) => rules,
        };
        write!(out, "Set {}", counted(rules.len(), "ownership rule"))?;
        rules.iter().take(20).try_for_each(|rule| {
            let pods = if rule.filter.is_empty() { "every pod".into() } else { excerpt(&rule.filter) };
            write!(out, "; {pods}: {}{}", rule.team, excerpt(&rule.first_of.join(", ")))
        })
    }
}
