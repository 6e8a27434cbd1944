//! Turns bytes from files, programs and requests into text.
//!
//! Text is UTF-8, or UTF-16 if it starts with that byte order mark. The mark is dropped.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Decodes bytes. Each invalid sequence becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Decodes settings and secrets, in which a replaced byte would silently change a name or a password.
pub fn decode_strictly(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(bytes);
    if !has_invalid_bytes {
        return Ok(text);
    }
    let line = 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
    Err(io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8: save the file as UTF-8")))
}

/// Reads a whole file, and decodes it with [`decode_strictly`].
pub fn read_file(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(decode_strictly(&std::fs::read(path)?)?.into_owned())
}

/// Turns a stream into UTF-8 without a byte order mark, for parsers that read bytes. Invalid UTF-8 passes unchanged.
pub fn utf8_reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Cuts text that is longer than `max_bytes` at a character boundary, and marks the cut with an ellipsis.
pub fn truncate(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = (0..=max_bytes).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
    format!("{}…", &text[..end])
}

/// Escapes control characters and bidirectional overrides. Users write their own ads, so no text from an ad may control
/// the terminal or reorder what the terminal shows.
pub fn for_terminal(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_however_an_editor_saved_it() {
        let marked = "\u{feff}Zoë|1\n";
        let saved: [Vec<u8>; 4] = [
            "Zoë|1\n".into(),
            marked.into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes), "Zoë|1\n");
            assert_eq!(io::read_to_string(utf8_reader(&bytes[..])).unwrap(), "Zoë|1\n");
        }
    }

    #[test]
    fn truncation_splits_no_character() {
        assert_eq!([truncate("Zoë", 4), truncate("Zoë", 3), truncate("Zoë", 0)], ["Zoë", "Zo…", "…"]);
    }

    #[test]
    fn an_invalid_byte_loses_nothing_around_it() {
        assert_eq!(decode(b"Zo\xeb|1"), "Zo\u{fffd}|1");
        let mut passed = Vec::new();
        utf8_reader(&b"Zo\xeb|1"[..]).read_to_end(&mut passed).unwrap();
        assert_eq!(passed, b"Zo\xeb|1");
    }
}
