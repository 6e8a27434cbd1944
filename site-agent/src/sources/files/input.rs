//! Files as people save them: plain or gzipped, and in UTF-16 if they passed through Windows.

use std::io;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// The name by which a path asks for standard input.
pub const STANDARD_INPUT: &str = "-";

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == Path::new(STANDARD_INPUT) { Ok(Box::new(io::stdin())) } else { Ok(Box::new(std::fs::File::open(path)?)) }
}

/// Gives one error, and then nothing.
struct Failure(Option<io::Error>);

impl Read for Failure {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Up to `length` bytes from the start, and a reader that still begins with them. An error waits for its turn.
pub fn peek<R: Read>(mut source: R, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    let error = match source.by_ref().take(length).read_to_end(&mut start) {
        Err(error) if start.is_empty() => return Err(error),
        other => other.err(),
    };
    Ok((start.clone(), Cursor::new(start).chain(Failure(error)).chain(source)))
}

/// The text in `source`. Bytes that are neither gzip nor UTF-16 pass unchanged.
pub fn decoded<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, 2)?;
    let source: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b] => Box::new(MultiGzDecoder::new(BufReader::with_capacity(64 << 10, source))),
        _ => Box::new(source),
    };
    let (start, source) = peek(source, 2)?;
    Ok(match start[..] {
        [0xff, 0xfe] | [0xfe, 0xff] => Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(source)),
        _ => Box::new(source),
    })
}

pub fn without_bom(source: impl Read) -> io::Result<impl Read> {
    let (start, mut source) = peek(source, 3)?;
    if start == "\u{feff}".as_bytes() {
        source.read_exact(&mut [0; 3])?;
    }
    Ok(source)
}

/// Reads each carriage return as a new line.
struct CarriageReturns<R>(R);

impl<R: Read> Read for CarriageReturns<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        for byte in buffer[..count].iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(count)
    }
}

/// Text with new lines as its line ends. Spreadsheets on a Mac can save carriage returns alone.
pub fn with_new_lines<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, 64 << 10)?;
    let has_only_returns =
        start.contains(&b'\r') && !start.trim_ascii_end().contains(&b'\n') && !start.ends_with(b"\r\n");
    Ok(if has_only_returns { Box::new(CarriageReturns(source)) } else { Box::new(source) })
}

/// UTF-8 where it is valid, and Latin-1 where it is not. Cut to about `limit` bytes.
pub fn lenient_text(bytes: &[u8], limit: usize) -> String {
    let mut text = String::with_capacity(bytes.len().min(limit));
    for chunk in bytes[..bytes.len().min(limit + 4)].utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| char::from(*byte)));
    }
    if bytes.len() > limit {
        text.truncate((0..=limit).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0));
        text.push('…');
    }
    text
}
