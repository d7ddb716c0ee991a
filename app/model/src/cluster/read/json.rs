//! Streams the items of a JSON dump.
//!
//! Parsing from a slice is several times faster than from a reader, so this steps through the
//! outermost list itself and hands each item to serde_json as a slice.

use std::io::{self, Read};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::error::{OBJECT_BYTES_MAX, ReadError, json_cause};
use super::item::{Item, ItemSink};
use super::yaml;
use crate::text::Text;

const CHUNK_BYTES: usize = 1 << 20;
/// With this much in the buffer, few items run past its end and have to be parsed again.
const LOOKAHEAD_BYTES: usize = 64 << 10;
/// JSON is YAML too, so a document marker or a comment may follow it.
const YAML_STARTS: [&[u8]; 3] = [b"---", b"...", b"#"];

/// Reads any sequence of objects, arrays of objects and Kubernetes lists.
pub fn read(source: &mut dyn Read, sink: ItemSink) -> Result<(), ReadError> {
    let mut stream = JsonStream {
        source,
        buffer: Vec::new(),
        offset: 0,
        is_exhausted: false,
        buffer_start: Position::default(),
    };
    while let Some(first) = stream.peek()? {
        if first == b'[' {
            stream.read_array(None, sink)?;
        } else if YAML_STARTS.iter().any(|start| stream.unread().starts_with(start)) {
            return stream.read_rest_as_yaml(sink);
        } else if let Some(opening) = ListOpening::parse(stream.unread()) {
            stream.offset += opening.length;
            stream.read_array(opening.kind.as_deref(), sink)?;
            stream.skip_rest_of_object()?;
        } else {
            stream.read_item(None, sink)?;
        }
    }
    Ok(())
}

/// The start of a Kubernetes list, up to the `[` of its `items`.
struct ListOpening {
    /// Set if `kind` comes before `items`.
    kind: Option<Text>,
    length: usize,
}

impl ListOpening {
    fn parse(bytes: &[u8]) -> Option<ListOpening> {
        let mut rest = bytes;
        let mut kind = None;
        let mut separator = b'{';
        loop {
            let key: Text = take_value_after(&mut rest, separator)?;
            match key.as_str() {
                "items" => {
                    let items = rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
                    let length = bytes.len() - items.len();
                    return items.starts_with(b"[").then_some(ListOpening { kind, length });
                }
                "kind" => {
                    let value: Text = take_value_after(&mut rest, b':')?;
                    if !value.ends_with("List") {
                        return None;
                    }
                    kind = Some(value);
                }
                _ => _ = take_value_after::<IgnoredAny>(&mut rest, b':')?,
            }
            separator = b',';
        }
    }
}

/// Advances `rest` past a separator and the value that follows it.
fn take_value_after<T: DeserializeOwned>(rest: &mut &[u8], separator: u8) -> Option<T> {
    let after = rest.trim_ascii_start().strip_prefix(&[separator])?;
    let (value, length) = parse_first(after).ok()?;
    *rest = &after[length..];
    Some(value)
}

/// The first value in `bytes`, and its length.
fn parse_first<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    // Parsing nothing yields the parser's own end-of-input error.
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

/// A position in the file: whole lines, and bytes after them.
#[derive(Clone, Copy, Default)]
struct Position {
    lines: u64,
    bytes: u64,
}

impl Position {
    fn after(self, text: &[u8]) -> Position {
        match memchr::memrchr(b'\n', text) {
            Some(last_newline) => Position {
                lines: self.lines + memchr::memchr_iter(b'\n', text).count() as u64,
                bytes: (text.len() - last_newline - 1) as u64,
            },
            None => Position { bytes: self.bytes + text.len() as u64, ..self },
        }
    }
}

/// A window of the file that grows until the next value fits in it.
struct JsonStream<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// How much of the buffer has been read.
    offset: usize,
    is_exhausted: bool,
    buffer_start: Position,
}

impl JsonStream<'_> {
    fn unread(&self) -> &[u8] {
        &self.buffer[self.offset..]
    }

    fn position(&self) -> Position {
        self.buffer_start.after(&self.buffer[..self.offset])
    }

    fn refill(&mut self) -> Result<(), ReadError> {
        self.buffer_start = self.position();
        self.buffer.drain(..self.offset);
        self.offset = 0;
        // The buffer doubles, but only until it is just past the limit of an object.
        let room = OBJECT_BYTES_MAX.saturating_sub(self.buffer.len());
        let wanted = self.buffer.len().min(room).max(CHUNK_BYTES);
        self.buffer.reserve(wanted);
        let received = self.source.take(wanted as u64).read_to_end(&mut self.buffer)?;
        self.is_exhausted = received < wanted;
        Ok(())
    }

    /// Moves to the next byte that is not white space, and returns it.
    fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            self.offset = self.buffer.len() - self.unread().trim_ascii_start().len();
            if self.is_exhausted || self.unread().len() >= LOOKAHEAD_BYTES {
                return Ok(self.unread().first().copied());
            }
            self.refill()?;
        }
    }

    fn expect_one_of(&mut self, allowed: &[u8]) -> Result<u8, ReadError> {
        let found = self.peek()?.ok_or_else(|| self.truncated())?;
        if !allowed.contains(&found) {
            let expected: Vec<String> =
                allowed.iter().map(|&byte| format!("`{}`", char::from(byte))).collect();
            return Err(self.malformed(1, 1, format!("expected {}", expected.join(" or "))));
        }
        self.offset += 1;
        Ok(found)
    }

    fn read_value<T: DeserializeOwned>(&mut self) -> Result<T, ReadError> {
        self.peek()?;
        loop {
            match parse_first(self.unread()) {
                Ok((_, length)) if length > OBJECT_BYTES_MAX => return Err(self.too_large()),
                Ok((value, length)) => {
                    self.offset += length;
                    return Ok(value);
                }
                Err(error) if !error.is_eof() => {
                    let cause = json_cause(&error);
                    return Err(self.malformed(error.line() as u64, error.column() as u64, cause));
                }
                Err(_) if self.is_exhausted => return Err(self.truncated()),
                Err(_) if self.unread().len() > OBJECT_BYTES_MAX => return Err(self.too_large()),
                Err(_) => self.refill()?,
            }
        }
    }

    fn read_item(&mut self, list_kind: Option<&str>, sink: ItemSink) -> Result<(), ReadError> {
        let item: Item = self.read_value()?;
        match sink(item, list_kind) {
            Err(ReadError::Malformed { cause, .. }) => Err(self.malformed(1, 0, cause)),
            outcome => outcome,
        }
    }

    fn read_array(&mut self, list_kind: Option<&str>, sink: ItemSink) -> Result<(), ReadError> {
        self.expect_one_of(b"[")?;
        if self.peek()? == Some(b']') {
            self.offset += 1;
            return Ok(());
        }
        loop {
            self.read_item(list_kind, sink)?;
            if self.expect_one_of(b",]")? == b']' {
                return Ok(());
            }
        }
    }

    fn skip_rest_of_object(&mut self) -> Result<(), ReadError> {
        while self.expect_one_of(b",}")? == b',' {
            self.read_value::<Text>()?;
            self.expect_one_of(b":")?;
            self.read_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn read_rest_as_yaml(self, sink: ItemSink) -> Result<(), ReadError> {
        // Blank lines in place of the JSON keep the line numbers right.
        let blank_lines = io::repeat(b'\n').take(self.position().lines);
        yaml::read(&mut blank_lines.chain(&self.buffer[self.offset..]).chain(self.source), sink)
    }

    fn too_large(&self) -> ReadError {
        ReadError::ObjectTooLarge { line: self.position().lines + 1 }
    }

    fn truncated(&self) -> ReadError {
        let line = self.buffer_start.after(&self.buffer).lines + 1;
        ReadError::Truncated(format!("it ends on line {line}, in the middle of its JSON"))
    }

    /// An error at a line and column that are counted from the current position.
    fn malformed(&self, line: u64, column: u64, cause: String) -> ReadError {
        let current = self.position();
        ReadError::Malformed {
            line: current.lines + line.max(1),
            column: if line <= 1 { current.bytes + column } else { column },
            cause,
        }
    }
}
