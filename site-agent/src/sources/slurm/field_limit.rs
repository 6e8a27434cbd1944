//! Shortens the values in a live table, so that no command line or comment makes its row too long to read.

use std::io;
use std::io::Read;

/// The length at which a value is cut.
const MAX_VALUE_BYTES: usize = 16 << 10;
/// The number of line breaks that a value keeps. Any further one becomes a space.
const MAX_VALUE_LINES: usize = 25;

/// Passes a table on, and shortens each value after the first separator.
pub struct FieldLimiter<'a, R> {
    source: R,
    separator: &'a [u8],
    /// The last eight bytes of the source, the latest in the lowest byte.
    recent_bytes: u64,
    /// The size of the current value so far. It is `None` before the first separator.
    value_size: Option<ValueSize>,
}

#[derive(Default)]
struct ValueSize {
    bytes: usize,
    lines: usize,
}

impl<'a, R> FieldLimiter<'a, R> {
    /// `separator` must have at most eight bytes.
    pub fn new(source: R, separator: &'a str) -> Self {
        FieldLimiter { source, separator: separator.as_bytes(), recent_bytes: 0, value_size: None }
    }

    /// Returns what to pass on in place of the source's next byte.
    fn filter(&mut self, byte: u8) -> Option<u8> {
        self.recent_bytes = self.recent_bytes << 8 | u64::from(byte);
        if self.separator.last() == Some(&byte) && self.recent_bytes.to_be_bytes().ends_with(self.separator) {
            self.value_size = Some(ValueSize::default());
            return Some(byte);
        }
        let Some(size) = &mut self.value_size else { return Some(byte) };
        size.bytes += 1;
        size.lines += usize::from(byte == b'\n');
        if size.bytes > MAX_VALUE_BYTES {
            // The byte may be a part of the next separator.
            return self.separator.contains(&byte).then_some(byte);
        }
        Some(if byte == b'\n' && size.lines > MAX_VALUE_LINES { b' ' } else { byte })
    }
}

impl<R: Read> Read for FieldLimiter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read_count = self.source.read(buffer)?;
            let mut kept_count = 0;
            for index in 0..read_count {
                if let Some(byte) = self.filter(buffer[index]) {
                    buffer[kept_count] = byte;
                    kept_count += 1;
                }
            }
            if kept_count > 0 || read_count == 0 {
                return Ok(kept_count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;
    use crate::sources::slurm::record::Column;
    use crate::sources::slurm::table::TableReader;

    #[test]
    fn a_command_of_many_lines_and_megabytes_loses_no_row() {
        let separator = "\x0e\x0f\x1f";
        let command = format!("sbatch --wrap {}", "JobID,State\n".repeat(200_000));
        let text = format!("JobID|SubmitLine|State|\n1|{command}|FAILED|\n2|sbatch a.sh|COMPLETED|\n");
        let text = text.replace('|', separator);
        let mut table = TableReader::new(BufReader::new(FieldLimiter::new(text.as_bytes(), separator)));
        let first = table.next_row().unwrap().unwrap().record.unwrap();
        assert!(first.has_state("FAILED"));
        assert!(first.get(Column::SubmitLine).unwrap().len() <= MAX_VALUE_BYTES);
        assert!(table.next_row().unwrap().unwrap().record.unwrap().has_state("COMPLETED"));
        assert!(table.next_row().unwrap().is_none());
    }
}
