//! Detects the format of a file that is not an event log, from the file's first bytes.

use classad::Ad;

use super::walk::InputFile;
use super::{adstash, cluster_cockpit, input, unreadable};
use crate::sources::htcondor::is_slot;
use crate::sources::htcondor::queue_log::is_queue_log;
use crate::sources::slurm;

/// The number of bytes from which a file's format is detected. It is enough to hold the first ad.
pub const DETECTION_BYTES: u64 = 128 << 10;

/// Whether the file's first ad is a slot's. A stream cannot be read twice, so it is not checked.
pub fn starts_with_slot_ad(file: &InputFile) -> bool {
    if file.size_bytes.is_none() {
        return false;
    }
    let Ok(text) = input::open(&file.path).and_then(input::decoded) else { return false };
    let Ok((start, _)) = input::peek(text, DETECTION_BYTES) else { return false };
    Ad::parse(&start).is_ok_and(|ad| is_slot(&ad))
}

/// Whether a file in a folder is in a supported format. A file that cannot be read may be.
pub fn starts_with_records(file: &InputFile, columns: &[String]) -> bool {
    let text = || input::with_line_feeds(input::decoded(input::open(&file.path)?)?);
    let Ok((start, _)) = text().and_then(|text| input::peek(text, DETECTION_BYTES)) else { return true };
    is_queue_log(&start)
        || !matches!(detect_listing(&start, false, columns), Listing::Empty | Listing::Unsupported { .. })
}

/// The parser to use for a file that is not a queue log.
pub enum Listing {
    Empty,
    Slurm(slurm::Format),
    ClusterCockpitJob,
    SearchResult,
    /// HTCondor's ads. A named file in no recognized format is tried as ads too.
    Ads,
    Unsupported {
        description: String,
    },
}

/// Chooses the parser from the first bytes of a file. `columns` has the names from `--columns`.
pub fn detect_listing(start: &[u8], was_named: bool, columns: &[String]) -> Listing {
    if let Some(description) = unreadable::describe_binary_format(start) {
        return Listing::Unsupported { description };
    }
    if start.trim_ascii().is_empty() {
        return Listing::Empty;
    }
    if mentions_job_or_slot_attributes(start) {
        return if adstash::is_search_result(start) { Listing::SearchResult } else { Listing::Ads };
    }
    if let Some(format) = slurm::Format::detect(start) {
        return Listing::Slurm(format);
    }
    if cluster_cockpit::is_meta_file(start) {
        return Listing::ClusterCockpitJob;
    }
    if was_named && adstash::is_search_result(start) {
        return Listing::SearchResult;
    }
    if !columns.is_empty() {
        return match slurm::Header::from_column_names(columns, start) {
            Ok(header) => Listing::Slurm(slurm::Format::HeaderlessTable(header)),
            Err(description) => Listing::Unsupported { description },
        };
    }
    match unreadable::describe_text_format(start) {
        Some(description) => Listing::Unsupported { description },
        None if was_named => Listing::Ads,
        None => Listing::Unsupported { description: unreadable::describe_unknown_format(start) },
    }
}

/// Whether the text seems to have job or slot ads.
///
/// Event logs and submit files have lines like an ad's too, but not these pairs of attributes.
pub fn mentions_job_or_slot_attributes(start: &[u8]) -> bool {
    let start = start.to_ascii_lowercase();
    let contains = |word: &str| memchr::memmem::find(&start, word.as_bytes()).is_some();
    (contains("clusterid") && contains("jobstatus")) || (contains("mytype") && contains("slottype"))
}

/// Whether the text could be what HTCondor's tools print for an empty queue, in JSON or XML.
pub fn is_empty_ad_list(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_whitespace() || b"[]{}".contains(byte))
        || memchr::memmem::find(text, b"<classads>").is_some()
}
