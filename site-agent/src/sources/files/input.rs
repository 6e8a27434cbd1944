//! Opens files as people save them: plain or gzipped, in UTF-8 or UTF-16, and with any kind of line ends.

use std::fs::File;
use std::io;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use gridscope_runtime::text;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Opens a file, or standard input for the path [`STANDARD_INPUT`].
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == Path::new(STANDARD_INPUT) { Ok(Box::new(io::stdin())) } else { Ok(Box::new(File::open(path)?)) }
}

/// Returns up to `length` bytes from the start of `source`, and a reader that still begins with those bytes.
///
/// Fails only if no byte can be read. The reader returns any later error after the bytes that came before the error.
pub fn peek<R: Read>(mut source: R, length: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    let error = match source.by_ref().take(length).read_to_end(&mut start) {
        Ok(_) => None,
        Err(error) if start.is_empty() => return Err(error),
        Err(error) => Some(error),
    };
    let reader = Cursor::new(start.clone()).chain(DeferredError { error }).chain(source);
    Ok((start, reader))
}

/// A reader that returns its error once, and is otherwise empty.
struct DeferredError {
    error: Option<io::Error>,
}

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.error.take().map_or(Ok(0), Err)
    }
}

/// Decompresses `source` if it is gzipped, and returns it as UTF-8 without a byte order mark.
///
/// Invalid UTF-8 passes unchanged. Fails if not even the start of the text can be read.
pub fn decoded<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, GZIP_MAGIC.len() as u64)?;
    let uncompressed: Box<dyn Read + 'a> = if start == GZIP_MAGIC {
        Box::new(MultiGzDecoder::new(BufReader::with_capacity(64 << 10, source)))
    } else {
        Box::new(source)
    };
    // This peek reports a damaged gzip header now, as a file that cannot be opened.
    let (_, utf8) = peek(text::utf8_reader(uncompressed), 1)?;
    Ok(Box::new(utf8))
}

/// Converts the line ends to line feeds if they are bare carriage returns, as spreadsheets on a Mac can save them.
pub fn with_line_feeds<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, 64 << 10)?;
    let has_only_carriage_returns =
        start.contains(&b'\r') && !start.trim_ascii_end().contains(&b'\n') && !start.ends_with(b"\r\n");
    Ok(if has_only_carriage_returns { Box::new(CarriageReturnConverter { source }) } else { Box::new(source) })
}

/// A reader that replaces each carriage return with a line feed.
struct CarriageReturnConverter<R> {
    source: R,
}

impl<R: Read> Read for CarriageReturnConverter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        for byte in buffer[..count].iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const LINES: &str = "JobID|User\n1|Zoë\n";

    /// Returns [`LINES`] as UTF-8, as UTF-8 with a byte order mark, and as UTF-16.
    fn encodings() -> [Vec<u8>; 3] {
        let marked = format!("\u{feff}{LINES}");
        [LINES.into(), marked.clone().into(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    }

    fn assert_gives_lines_and_then_fails(source: impl Read) {
        let mut bytes = Vec::new();
        assert!(decoded(source).unwrap().read_to_end(&mut bytes).is_err());
        assert_eq!(bytes, LINES.as_bytes());
    }

    #[test]
    fn the_text_before_a_read_error_is_kept() {
        for bytes in encodings() {
            let failure = DeferredError { error: Some(io::Error::other("the disk is gone")) };
            assert_gives_lines_and_then_fails(bytes.as_slice().chain(failure));
        }
    }

    #[test]
    fn the_text_before_the_cut_in_a_gzip_stream_is_kept() {
        for bytes in encodings() {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
            gzip.write_all(&bytes).unwrap();
            gzip.flush().unwrap();
            assert_gives_lines_and_then_fails(gzip.get_ref().as_slice());
        }
    }
}
