//! The queue, held as places in the log rather than as ads.
//!
//! A job costs a few dozen bytes however large its ad is, and its secrets stay on disk. Its ad is put together from
//! the file when it is needed.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use classad::{Ad, Syntax, TooLarge, limits};
use smallvec::SmallVec;

use super::records;
use super::records::{Key, Record};

/// An ad with this many stretches drops those that later ones have replaced.
const TIDY_EVERY: usize = 128;
/// A stretch grows no longer than this, so that replaced lines can be dropped in small pieces.
const STRETCH_BYTES: u64 = 32 << 10;

/// Neighbouring lines about one ad: 40 bits of offset and 24 of length. A length of all ones is a line too long.
#[derive(Clone, Copy)]
struct Stretch(u64);

const TOO_LONG: u64 = (1 << 24) - 1;

impl Stretch {
    fn new(range: Range<u64>) -> Self {
        let length = range.end - range.start;
        Stretch(range.start << 24 | if length >= limits::AD_BYTES as u64 { TOO_LONG } else { length })
    }

    fn start(self) -> u64 {
        self.0 >> 24
    }

    fn length(self) -> u64 {
        self.0 & TOO_LONG
    }
}

#[derive(Default)]
pub struct Entry {
    stretches: SmallVec<[Stretch; 2]>,
    /// Where the ad begins, for messages.
    pub line: u32,
    /// Changed since it was last reported.
    pub is_dirty: bool,
}

pub enum Unreadable {
    Io(io::Error),
    TooLarge,
}

#[derive(Default)]
pub struct Mirror {
    pub entries: BTreeMap<Key, Entry>,
    /// The cluster ad read last.
    cluster: Option<(i32, Ad)>,
    buffer: Vec<u8>,
}

impl Mirror {
    pub fn create(&mut self, key: Key, line: u64) {
        self.entries.insert(key, Entry { line: line as u32, ..Entry::default() });
        self.cluster.take_if(|(cluster, _)| key == (*cluster, -1));
    }

    /// Notes that the line at `range` changes an ad. Returns `None` if there is no such ad.
    pub fn change(&mut self, file: &File, key: Key, range: Range<u64>) -> Option<&mut Entry> {
        self.cluster.take_if(|(cluster, _)| key == (*cluster, -1));
        let entry = self.entries.get_mut(&key)?;
        match entry.stretches.last_mut() {
            Some(last) if last.start() + last.length() == range.start && range.end - last.start() <= STRETCH_BYTES => {
                *last = Stretch::new(last.start()..range.end);
            }
            _ => {
                if entry.stretches.len() % TIDY_EVERY == TIDY_EVERY - 1 {
                    tidy(file, &mut entry.stretches, &mut self.buffer);
                }
                entry.stretches.push(Stretch::new(range));
            }
        }
        Some(entry)
    }

    /// Puts a job's ad together: its cluster's attributes, overlaid with its own.
    pub fn assemble(&mut self, file: &File, key: Key, ad: &mut Ad) -> Result<(), Unreadable> {
        if self.cluster.as_ref().is_none_or(|(cluster, _)| *cluster != key.0) {
            let mut shared = self.cluster.take().map(|(_, ad)| ad).unwrap_or_default();
            shared.reset(Syntax::Old);
            self.overlay(file, (key.0, -1), &mut shared)?;
            self.cluster = Some((key.0, shared));
        }
        if let Some((_, shared)) = &self.cluster {
            ad.clone_from(shared);
        }
        if key.1 >= 0 { self.overlay(file, key, ad) } else { Ok(()) }
    }

    fn overlay(&mut self, file: &File, key: Key, ad: &mut Ad) -> Result<(), Unreadable> {
        for &stretch in self.entries.get(&key).iter().flat_map(|entry| &entry.stretches) {
            for record in read(file, stretch, &mut self.buffer)? {
                match record {
                    Record::Set(_, name, value) => ad.insert(name, value).map_err(|TooLarge| Unreadable::TooLarge)?,
                    // On a job, this hides the cluster's value too.
                    Record::Delete(_, name) => ad.remove(name),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn read<'a>(
    file: &File,
    stretch: Stretch,
    buffer: &'a mut Vec<u8>,
) -> Result<impl Iterator<Item = Record<'a>>, Unreadable> {
    if stretch.length() == TOO_LONG {
        return Err(Unreadable::TooLarge);
    }
    buffer.resize(stretch.length() as usize, 0);
    file.read_exact_at(buffer, stretch.start()).map_err(Unreadable::Io)?;
    let (text, mut start) = (&buffer[..], 0);
    Ok(memchr::memchr_iter(b'\n', text)
        .filter_map(move |end| records::parse(&text[std::mem::replace(&mut start, end + 1)..end])))
}

/// Keeps only the stretches that have the last word on some attribute.
fn tidy(file: &File, stretches: &mut SmallVec<[Stretch; 2]>, buffer: &mut Vec<u8>) {
    let mut named = HashSet::new();
    stretches.reverse();
    stretches.retain(|stretch| {
        let Ok(records) = read(file, *stretch, buffer) else { return true };
        let before = named.len();
        for record in records {
            if let Record::Set(_, name, _) | Record::Delete(_, name) = record {
                named.insert(name.to_ascii_lowercase());
            }
        }
        named.len() > before
    });
    stretches.reverse();
}
