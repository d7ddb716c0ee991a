//! Interned strings, in layers that copies share. Most pods have a name and a label of their own, so there are millions.

use std::sync::Arc;

use foldhash::fast::RandomState;
use lasso::{Key, Rodeo};

/// An interned string. Its number depends on the order of arrival, so never sort by it.
pub type Symbol = lasso::Spur;

/// A shared layer of more strings than this is left as it is, and a smaller one is copied to be added to.
const COPIED_MAX: usize = if cfg!(test) { 3 } else { 200_000 };

#[derive(Clone)]
pub struct Symbols {
    earlier: Vec<Layer>,
    last: Layer,
}

#[derive(Clone)]
struct Layer {
    first: usize,
    strings: Arc<Rodeo<Symbol, RandomState>>,
}

impl Layer {
    fn starting_at(first: usize) -> Layer {
        Layer { first, strings: Rodeo::with_hasher(RandomState::default()).into() }
    }

    fn get(&self, text: &str) -> Option<Symbol> {
        self.strings.get(text).map(|own| symbol(self.first + own.into_usize()))
    }
}

fn symbol(number: usize) -> Symbol {
    Symbol::try_from_usize(number).expect("memory ends before four billion strings do")
}

impl Symbols {
    pub fn new() -> Symbols {
        Symbols { earlier: Vec::new(), last: Layer::starting_at(0) }
    }

    pub fn count(&self) -> usize {
        self.last.first + self.last.strings.len()
    }

    pub fn get(&self, text: &str) -> Option<Symbol> {
        self.earlier.iter().chain([&self.last]).find_map(|layer| layer.get(text))
    }

    pub fn get_or_intern(&mut self, text: &str) -> Symbol {
        if self.last.strings.len() > COPIED_MAX && Arc::strong_count(&self.last.strings) > 1 {
            let next = Layer::starting_at(self.count());
            self.earlier.push(std::mem::replace(&mut self.last, next));
        }
        let known = self.earlier.iter().find_map(|layer| layer.get(text));
        let Layer { first, strings } = &mut self.last;
        known.unwrap_or_else(|| {
            symbol(*first + Arc::make_mut(strings).get_or_intern(text).into_usize())
        })
    }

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
    fn a_string_has_one_symbol_in_every_later_copy_and_none_in_an_earlier() {
        let mut copies = vec![Symbols::new()];
        for round in 0..12 {
            let mut next = copies[round].clone();
            for number in 0..=round {
                assert_eq!(next.get_or_intern(&number.to_string()), symbol(number));
            }
            copies.push(next);
        }
        assert_eq!(copies[12].earlier.len(), 2);
        for (count, copy) in copies.iter().enumerate() {
            assert_eq!((copy.count(), copy.get(&count.to_string())), (count, None));
            for number in 0..count {
                assert_eq!(copy.get(&number.to_string()), Some(symbol(number)));
                assert_eq!(copy.resolve(symbol(number)), number.to_string());
            }
        }
    }
}
