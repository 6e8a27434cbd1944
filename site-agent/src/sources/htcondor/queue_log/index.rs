//! An index of the queue, which holds where each ad's lines are in the log instead of the ads themselves.
//!
//! A job takes a few dozen bytes of memory however large its ad is, and its secrets stay on disk. An ad is assembled
//! from the file when it is needed.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use classad::{Ad, Syntax, TooLarge, limits};
use smallvec::SmallVec;

use super::records;
use super::records::{AdKey, Record};

/// How many spans an ad gains between two attempts to drop its superseded spans.
const PRUNE_INTERVAL_SPANS: usize = 128;
/// The length up to which a span is extended. Short spans let superseded lines be dropped in small pieces.
const MAX_SPAN_BYTES: u64 = 32 << 10;

/// The byte range of consecutive lines about one ad, packed as 40 bits of offset and 24 bits of length.
#[derive(Clone, Copy)]
struct Span(u64);

impl Span {
    const LENGTH_BITS: u32 = 24;
    const LENGTH_MASK: u64 = (1 << Span::LENGTH_BITS) - 1;
    /// The length that stands for a line which is longer than an ad may be.
    const TOO_LONG: u64 = Span::LENGTH_MASK;

    fn new(range: Range<u64>) -> Self {
        let length = range.end - range.start;
        let stored_length = if length >= limits::AD_BYTES as u64 { Span::TOO_LONG } else { length };
        Span((range.start << Span::LENGTH_BITS) | stored_length)
    }

    fn start(self) -> u64 {
        self.0 >> Span::LENGTH_BITS
    }

    fn length(self) -> u64 {
        self.0 & Span::LENGTH_MASK
    }

    fn end(self) -> u64 {
        self.start() + self.length()
    }
}

/// The index entry of one ad.
#[derive(Default)]
pub struct Entry {
    spans: SmallVec<[Span; 2]>,
    /// The number of the line that created the ad, for error messages.
    pub line: u32,
    /// Whether the ad has changed since it was last reported.
    pub is_dirty: bool,
}

/// Why an ad could not be assembled.
pub enum AssembleError {
    Io(io::Error),
    TooLarge,
}

struct CachedCluster {
    key: AdKey,
    ad: Ad,
}

#[derive(Default)]
pub struct QueueIndex {
    pub entries: BTreeMap<AdKey, Entry>,
    /// The cluster ad that was assembled last.
    cached_cluster: Option<CachedCluster>,
    buffer: Vec<u8>,
}

impl QueueIndex {
    /// Adds an empty ad, which was created on `line`.
    pub fn create(&mut self, key: AdKey, line: u64) {
        self.entries.insert(key, Entry { line: line as u32, ..Entry::default() });
        self.invalidate_cache(key);
    }

    /// Records that the line at `range` changes an ad. Returns the ad's entry, or `None` if there is no such ad.
    pub fn add_line(&mut self, file: &File, key: AdKey, range: Range<u64>) -> Option<&mut Entry> {
        self.invalidate_cache(key);
        let entry = self.entries.get_mut(&key)?;
        if let Some(last) = entry.spans.last_mut()
            && last.end() == range.start
            && range.end - last.start() <= MAX_SPAN_BYTES
        {
            *last = Span::new(last.start()..range.end);
        } else {
            if entry.spans.len() % PRUNE_INTERVAL_SPANS == PRUNE_INTERVAL_SPANS - 1 {
                drop_superseded_spans(file, &mut entry.spans, &mut self.buffer);
            }
            entry.spans.push(Span::new(range));
        }
        Some(entry)
    }

    fn invalidate_cache(&mut self, changed: AdKey) {
        self.cached_cluster.take_if(|cached| cached.key == changed);
    }

    /// Assembles an ad into `ad`. A job's ad has its cluster's attributes, overlaid with the job's own.
    pub fn assemble(&mut self, file: &File, key: AdKey, ad: &mut Ad) -> Result<(), AssembleError> {
        let cluster_key = key.cluster_key();
        if self.cached_cluster.as_ref().is_none_or(|cached| cached.key != cluster_key) {
            let mut cluster_ad = self.cached_cluster.take().map(|cached| cached.ad).unwrap_or_default();
            cluster_ad.reset(Syntax::Old);
            self.apply_lines(file, cluster_key, &mut cluster_ad)?;
            self.cached_cluster = Some(CachedCluster { key: cluster_key, ad: cluster_ad });
        }
        if let Some(cached) = &self.cached_cluster {
            ad.clone_from(&cached.ad);
        }
        if !key.is_cluster() {
            self.apply_lines(file, key, ad)?;
        }
        Ok(())
    }

    /// Applies the indexed lines of the ad `key` to `ad`.
    fn apply_lines(&mut self, file: &File, key: AdKey, ad: &mut Ad) -> Result<(), AssembleError> {
        let Some(entry) = self.entries.get(&key) else { return Ok(()) };
        for &span in &entry.spans {
            for record in read_span(file, span, &mut self.buffer)? {
                match record {
                    Record::Set { name, value, .. } => {
                        ad.insert(name, value).map_err(|TooLarge| AssembleError::TooLarge)?
                    }
                    // In a job's ad, this hides the cluster's value too.
                    Record::Delete { name, .. } => ad.remove(name),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn read_span<'a>(
    file: &File,
    span: Span,
    buffer: &'a mut Vec<u8>,
) -> Result<impl Iterator<Item = Record<'a>>, AssembleError> {
    if span.length() == Span::TOO_LONG {
        return Err(AssembleError::TooLarge);
    }
    buffer.resize(span.length() as usize, 0);
    file.read_exact_at(buffer, span.start()).map_err(AssembleError::Io)?;
    let text = &buffer[..];
    let mut line_start = 0;
    Ok(memchr::memchr_iter(b'\n', text).filter_map(move |line_end| {
        let line = &text[line_start..line_end];
        line_start = line_end + 1;
        records::parse(line)
    }))
}

/// Keeps only the spans that hold the latest change to some attribute, and the spans that cannot be read.
fn drop_superseded_spans(file: &File, spans: &mut SmallVec<[Span; 2]>, buffer: &mut Vec<u8>) {
    let mut names = HashSet::new();
    spans.reverse();
    spans.retain(|span| {
        let Ok(records) = read_span(file, *span, buffer) else { return true };
        let mut has_latest_change = false;
        for record in records {
            if let Record::Set { name, .. } | Record::Delete { name, .. } = record {
                has_latest_change |= names.insert(name.to_ascii_lowercase());
            }
        }
        has_latest_change
    });
    spans.reverse();
}
