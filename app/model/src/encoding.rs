//! Turns the bytes of users' files into text, and recognises the files that are not text.

use std::borrow::Cow;
use std::io::Read;

use chardetng::EncodingDetector;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file format that is not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryFormat {
    Gzip,
    Zstd,
    /// Also `.xlsx` and `.ods` workbooks.
    Zip,
    /// An `.xls` workbook.
    LegacyWorkbook,
    Parquet,
}

impl BinaryFormat {
    /// Recognises a format by a file's first four bytes.
    pub fn sniff(head: &[u8]) -> Option<BinaryFormat> {
        match head {
            [0x1f, 0x8b, ..] => Some(BinaryFormat::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(BinaryFormat::Zstd),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(BinaryFormat::Zip),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Some(BinaryFormat::LegacyWorkbook),
            [b'P', b'A', b'R', b'1', ..] => Some(BinaryFormat::Parquet),
            _ => None,
        }
    }
}

/// Decodes a whole file. A byte order mark decides the encoding. Without one it is guessed, since
/// spreadsheets still save in legacy encodings such as Windows-1252.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new();
    detector.feed(bytes, true);
    let (text, ..) = detector.guess(None, true).decode(bytes);
    text
}

/// Decodes a file that is too large for memory. UTF-16 with a byte order mark becomes UTF-8, and
/// the mark is dropped. Other bytes pass unchanged, because a guess would need the whole file.
pub fn decoding_reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_decides_the_encoding() {
        let marked = "\u{feff}Zürich";
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [marked.as_bytes(), &utf16] {
            assert_eq!(decode(bytes), "Zürich");
            assert_eq!(std::io::read_to_string(decoding_reader(bytes)).unwrap(), "Zürich");
        }
    }

    #[test]
    fn a_legacy_encoding_is_guessed() {
        assert_eq!(decode(b"Z\xfcrich,gr\xf6\xdfer"), "Zürich,größer");
    }

    #[test]
    fn text_is_no_binary_format() {
        assert_eq!(BinaryFormat::sniff(b"PK\x03\x04"), Some(BinaryFormat::Zip));
        assert_eq!(BinaryFormat::sniff(b"PKR,1"), None);
        assert_eq!(BinaryFormat::sniff(b""), None);
    }
}
