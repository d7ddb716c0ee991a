//! Many short texts in one allocation.

use serde::{Deserialize, Serialize};

/// An append-only list of texts, which takes four bytes for each beyond its characters.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TextList {
    joined: String,
    ends: Vec<u32>,
}

impl TextList {
    /// Returns the text's index.
    pub fn push(&mut self, text: &str) -> usize {
        self.joined.push_str(text);
        self.ends.push(self.joined.len() as u32);
        self.ends.len() - 1
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &str {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.joined[start as usize..self.ends[index] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.joined.capacity() + size_of::<u32>() * self.ends.capacity()
    }

    pub fn shrink_to_fit(&mut self) {
        self.joined.shrink_to_fit();
        self.ends.shrink_to_fit();
    }
}

impl<'a> FromIterator<&'a str> for TextList {
    fn from_iter<I: IntoIterator<Item = &'a str>>(texts: I) -> TextList {
        let mut list = TextList::default();
        for text in texts {
            list.push(text);
        }
        list
    }
}
