//! Interns strings, in layers that clones share.
//!
//! Most pods have a name and a label of their own, so there are millions of strings.

use std::sync::Arc;

use foldhash::fast::RandomState;
use lasso::{Key, Rodeo};

/// An interned string. Its number depends on the order of arrival, so never sort by it.
pub type Symbol = lasso::Spur;

/// To add a string, a shared layer up to this size is copied. A larger one gets a new layer on top.
const COPIED_STRINGS_MAX: usize = if cfg!(test) { 3 } else { 200_000 };

/// A string interner that is cheap to clone.
#[derive(Clone)]
pub struct Symbols {
    earlier: Vec<Layer>,
    last: Layer,
}

#[derive(Clone)]
struct Layer {
    /// The number of its first string.
    first: usize,
    strings: Arc<Rodeo<Symbol, RandomState>>,
}

impl Layer {
    fn starting_at(first: usize) -> Layer {
        Layer { first, strings: Rodeo::with_hasher(RandomState::default()).into() }
    }

    fn get(&self, text: &str) -> Option<Symbol> {
        self.strings.get(text).map(|local| symbol(self.first + local.into_usize()))
    }
}

#[inline]
fn symbol(number: usize) -> Symbol {
    Symbol::try_from_usize(number).expect("memory ends before four billion strings do")
}

impl Symbols {
    pub(super) fn new() -> Symbols {
        Symbols { earlier: Vec::new(), last: Layer::starting_at(0) }
    }

    /// The number of strings. Every symbol's number is below it.
    pub fn count(&self) -> usize {
        self.last.first + self.last.strings.len()
    }

    pub fn get(&self, text: &str) -> Option<Symbol> {
        self.earlier.iter().chain([&self.last]).find_map(|layer| layer.get(text))
    }

    pub fn get_or_intern(&mut self, text: &str) -> Symbol {
        if self.last.strings.len() > COPIED_STRINGS_MAX && Arc::strong_count(&self.last.strings) > 1
        {
            let next = Layer::starting_at(self.count());
            self.earlier.push(std::mem::replace(&mut self.last, next));
        }
        if let Some(known) = self.earlier.iter().find_map(|layer| layer.get(text)) {
            return known;
        }
        let local = Arc::make_mut(&mut self.last.strings).get_or_intern(text);
        symbol(self.last.first + local.into_usize())
    }

    #[inline]
    pub fn resolve(&self, wanted: Symbol) -> &str {
        let number = wanted.into_usize();
        let layer = if number >= self.last.first {
            &self.last
        } else {
            &self.earlier[self.earlier.partition_point(|layer| layer.first <= number) - 1]
        };
        layer.strings.resolve(&symbol(number - layer.first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_has_one_symbol_in_every_later_clone_and_none_in_an_earlier() {
        let mut clones = vec![Symbols::new()];
        for round in 0..12 {
            let mut next = clones[round].clone();
            for number in 0..=round {
                assert_eq!(next.get_or_intern(&number.to_string()), symbol(number));
            }
            clones.push(next);
        }
        assert_eq!(clones[12].earlier.len(), 2);
        for (count, clone) in clones.iter().enumerate() {
            assert_eq!(clone.count(), count);
            assert_eq!(clone.get(&count.to_string()), None);
            for number in 0..count {
                assert_eq!(clone.get(&number.to_string()), Some(symbol(number)));
                assert_eq!(clone.resolve(symbol(number)), number.to_string());
            }
        }
    }
}
