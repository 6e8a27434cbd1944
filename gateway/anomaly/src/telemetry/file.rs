//! Turns a file's bytes into text, and recognises the files that people choose by mistake.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use gridscope_runtime::text;

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
/// A file counts as binary if this many of its first characters are control characters other than white space.
const MIN_BINARY_CHARS: usize = 8;
const INSPECTED_CHARS: usize = 256;
const SAVE_AS_CSV: &str = "save the sheet as CSV, and choose that file";
const CHOOSE_CSV: &str = "choose a CSV file of node metrics";

/// The first bytes of a kind of file, the kind's name, and what to do with such a file.
const OTHER_FORMATS: [(&[u8], &str, &str); 6] = [
    (b"PK\x03\x04", "a workbook or a ZIP archive", SAVE_AS_CSV),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", SAVE_AS_CSV),
    (b"\x89PNG", "a picture", CHOOSE_CSV),
    (b"\xff\xd8\xff", "a picture", CHOOSE_CSV),
    (b"GIF8", "a picture", CHOOSE_CSV),
    (b"%PDF-", "a PDF", CHOOSE_CSV),
];

/// Decompresses a gzipped file, up to `max_bytes`. Any other file is returned as it is.
pub fn decompress(bytes: &[u8], max_bytes: usize) -> Result<Cow<'_, [u8]>, String> {
    if !bytes.starts_with(GZIP_SIGNATURE) {
        return Ok(bytes.into());
    }
    let mut content = Vec::new();
    if MultiGzDecoder::new(bytes).take(max_bytes as u64 + 1).read_to_end(&mut content).is_err() {
        return Err("the gzip file is damaged or cut off".into());
    }
    if content.len() > max_bytes {
        return Err(format!("the file has more than {} MiB: use `gridscope diagnose`", max_bytes >> 20));
    }
    Ok(content.into())
}

/// Decodes a text file. For any other file, the error says what it is and what to do.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    if let Some((_, kind, advice)) = OTHER_FORMATS.iter().find(|(signature, ..)| bytes.starts_with(signature)) {
        return Err(format!("this is {kind}, not a CSV file: {advice}"));
    }
    let decoded = text::decode(bytes);
    let is_binary = |character: &char| character.is_control() && !character.is_whitespace();
    if decoded.chars().take(INSPECTED_CHARS).filter(is_binary).count() >= MIN_BINARY_CHARS {
        return Err(format!("this is not a text file in UTF-8: {CHOOSE_CSV}"));
    }
    Ok(decoded)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_binary_file_is_named_and_none_of_its_bytes_are_quoted() {
        assert!(decode(b"PK\x03\x04\x14\0").unwrap_err().starts_with("this is a workbook"));
        assert!(decode(b"\x89PNG\r\n").unwrap_err().starts_with("this is a picture"));
        assert!(decode(b"\x7fELF\x02\x01\x01\0\0\0\0\0").unwrap_err().starts_with("this is not a text file"));
        let utf16: Vec<u8> = "\u{feff}time\tmemory_used\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16).unwrap(), "time\tmemory_used\r\n");
    }

    #[test]
    fn decompression_stops_at_the_limit_and_notices_a_cut() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&[b'a'; 1000]).unwrap();
        let gzipped = encoder.finish().unwrap();
        assert_eq!(decompress(&gzipped, 1000).unwrap().len(), 1000);
        assert!(decompress(&gzipped, 999).unwrap_err().contains("more than"));
        assert!(decompress(&gzipped[..gzipped.len() - 4], 1000).unwrap_err().contains("cut off"));
    }
}
