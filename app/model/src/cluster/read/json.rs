//! Streams JSON. Parsing from a slice is several times faster than from a reader, so this steps
//! through the outermost list itself and hands each item to the parser as a slice.

use std::io::{self, Read};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::item::Entry;
use super::{Deliver, ReadError};
use crate::text::Text;

/// etcd stores at most 1.5 MiB an object. This leaves room for indentation.
pub const OBJECT_BYTES_MAX: usize = 32 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// With this much in the buffer, few items run past its end and have to be parsed again.
const LOOKAHEAD_BYTES: usize = 64 << 10;

pub fn read(source: &mut dyn Read, deliver: Deliver) -> Result<(), ReadError> {
    let mut stream = Stream {
        source,
        buffer: Vec::new(),
        position: 0,
        exhausted: false,
        dropped: Place::default(),
    };
    while let Some(first) = stream.peek()? {
        if first == b'[' {
            stream.items(None, deliver)?;
        } else if [&b"---"[..], b"...", b"#"].iter().any(|start| stream.rest().starts_with(start)) {
            // JSON is YAML too, which may follow it with a document marker or a comment. Blank lines keep the line numbers.
            let above = io::repeat(b'\n').take(stream.place().lines);
            return super::yaml::read(
                &mut above.chain(&stream.buffer[stream.position..]).chain(stream.source),
                deliver,
            );
        } else if let Some((kind, length)) = list_opening(stream.rest()) {
            stream.position += length;
            stream.items(kind.as_deref(), deliver)?;
            while stream.punctuation(b",}")? == b',' {
                stream.value::<Text>()?;
                stream.punctuation(b":")?;
                stream.value::<IgnoredAny>()?;
            }
        } else {
            stream.entry(None, deliver)?;
        }
    }
    Ok(())
}

/// If `bytes` opens a list: its kind where that comes first, and the distance to the `[` of its items.
fn list_opening(bytes: &[u8]) -> Option<(Option<Text>, usize)> {
    fn take<T: DeserializeOwned>(rest: &mut &[u8], before: u8) -> Option<T> {
        let after = rest.trim_ascii_start().strip_prefix(&[before])?;
        let (value, length) = parse(after).ok()?;
        *rest = &after[length..];
        Some(value)
    }
    let mut rest = bytes;
    let mut kind = None;
    let mut separator = b'{';
    loop {
        match take::<Text>(&mut rest, separator)?.as_str() {
            "items" => {
                let items = rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
                return items.starts_with(b"[").then_some((kind, bytes.len() - items.len()));
            }
            "kind" => {
                kind = Some(take::<Text>(&mut rest, b':').filter(|kind| kind.ends_with("List"))?)
            }
            _ => take::<IgnoredAny>(&mut rest, b':').map(drop)?,
        }
        separator = b',';
    }
}

/// The first value in `bytes`, and its length.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    // Parsing nothing yields the parser's own end-of-input error.
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

/// Whole lines, and bytes after them.
#[derive(Clone, Copy, Default)]
struct Place {
    lines: u64,
    bytes: u64,
}

impl Place {
    fn after(self, text: &[u8]) -> Place {
        match memchr::memrchr(b'\n', text) {
            Some(last) => Place {
                lines: self.lines + memchr::memchr_iter(b'\n', text).count() as u64,
                bytes: (text.len() - last - 1) as u64,
            },
            None => Place { bytes: self.bytes + text.len() as u64, ..self },
        }
    }
}

struct Stream<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    position: usize,
    exhausted: bool,
    /// Where in the file the buffer begins.
    dropped: Place,
}

impl Stream<'_> {
    fn rest(&self) -> &[u8] {
        &self.buffer[self.position..]
    }

    fn place(&self) -> Place {
        self.dropped.after(&self.buffer[..self.position])
    }

    fn refill(&mut self) -> Result<(), ReadError> {
        self.dropped = self.place();
        self.buffer.drain(..self.position);
        self.position = 0;
        // It doubles, but only until it is just past the limit of an object.
        let wanted = self
            .buffer
            .len()
            .min(OBJECT_BYTES_MAX.saturating_sub(self.buffer.len()))
            .max(CHUNK_BYTES);
        self.buffer.reserve(wanted);
        self.exhausted = self.source.take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    /// Moves to the next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            self.position = self.buffer.len() - self.rest().trim_ascii_start().len();
            if self.exhausted || self.rest().len() >= LOOKAHEAD_BYTES {
                return Ok(self.rest().first().copied());
            }
            self.refill()?;
        }
    }

    fn punctuation(&mut self, allowed: &[u8]) -> Result<u8, ReadError> {
        let found = self.peek()?.ok_or_else(|| self.truncated())?;
        if !allowed.contains(&found) {
            let expected: Vec<String> =
                allowed.iter().map(|&byte| format!("`{}`", char::from(byte))).collect();
            return Err(self.malformed(1, 1, format!("expected {}", expected.join(" or "))));
        }
        self.position += 1;
        Ok(found)
    }

    fn value<T: DeserializeOwned>(&mut self) -> Result<T, ReadError> {
        self.peek()?;
        loop {
            match parse(self.rest()) {
                Ok((_, length)) if length > OBJECT_BYTES_MAX => return Err(self.too_large()),
                Ok((value, length)) => {
                    self.position += length;
                    return Ok(value);
                }
                Err(error) if !error.is_eof() => {
                    let message = error.to_string();
                    let cause =
                        message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
                    return Err(self.malformed(
                        error.line() as u64,
                        error.column() as u64,
                        super::without_values(cause),
                    ));
                }
                Err(_) if self.exhausted => return Err(self.truncated()),
                Err(_) if self.rest().len() > OBJECT_BYTES_MAX => return Err(self.too_large()),
                Err(_) => self.refill()?,
            }
        }
    }

    fn entry(&mut self, list_kind: Option<&str>, deliver: Deliver) -> Result<(), ReadError> {
        deliver(self.value::<Entry>()?, list_kind).map_err(|error| match error {
            ReadError::Malformed { cause, .. } => self.malformed(1, 0, cause),
            other => other,
        })
    }

    fn items(&mut self, list_kind: Option<&str>, deliver: Deliver) -> Result<(), ReadError> {
        self.punctuation(b"[")?;
        if self.peek()? == Some(b']') {
            return self.punctuation(b"]").map(drop);
        }
        loop {
            self.entry(list_kind, deliver)?;
            if self.punctuation(b",]")? == b']' {
                return Ok(());
            }
        }
    }

    fn too_large(&self) -> ReadError {
        ReadError::ObjectTooLarge { line: self.place().lines + 1 }
    }

    fn truncated(&self) -> ReadError {
        let line = self.dropped.after(&self.buffer).lines + 1;
        ReadError::Truncated(format!("it ends on line {line}, in the middle of its JSON"))
    }

    /// An error at a line and column that are counted from the present position.
    fn malformed(&self, line: u64, column: u64, cause: String) -> ReadError {
        let here = self.place();
        ReadError::Malformed {
            line: here.lines + line.max(1),
            column: if line <= 1 { here.bytes + column } else { column },
            cause,
        }
    }
}
