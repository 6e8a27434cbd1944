//! Builds and parses the keys that the [parent module](super) lists.
//!
//! Each part of a key ends with a tab. The first part is the kind of the value. Keys are stored, and must not change.

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::JobId;
use gridscope_schema::series::{HostHour, key, time_key};

pub const HOST: &str = "host";
pub const HOST_HOUR: &str = HostHour::KIND;
pub const SHARED_HOUR: &str = "shared";
pub const NODE_LIST: &str = "nodes";
pub const RUN_SAMPLES: &str = "run";
pub const OVERVIEW: &str = "overview";
pub const RUNNING_FIGURES: &str = "running";
pub const RUN_STATISTICS: &str = "measures";
pub const IMPORTED: &str = "imported";
pub const DIRTY: &str = "due";

/// The kinds of value that belong to one run. Their keys start with `KIND DOCUMENT START`.
pub const RUN_KINDS: [&str; 4] = [RUN_SAMPLES, OVERVIEW, RUNNING_FIGURES, RUN_STATISTICS];

const MAX_NAME_CHARS: usize = 255;

/// Makes a name from an agent or an import safe as a part of a key.
pub fn sanitize(name: &str) -> String {
    let characters = name.chars().take(MAX_NAME_CHARS);
    characters.map(|character| if character.is_control() { '?' } else { character }).collect()
}

pub fn host(site: &str, host: &str) -> String {
    key(&[HOST, &sanitize(site), &sanitize(host)])
}

pub fn host_hour(site: &str, host: &str, start: UnixSeconds, origin: &str) -> String {
    key(&[HOST_HOUR, &sanitize(site), &sanitize(host), &time_key(start), origin])
}

/// Returns the key of a raw or a shared hour.
pub fn of_hour(kind: &str, hour: &HostHour) -> String {
    key(&[kind, &sanitize(&hour.site), &sanitize(&hour.host), &time_key(hour.start), &hour.origin])
}

/// Returns the lowest key of a host's shared hours that start at or after `start`.
pub fn shared_hours_from(site: &str, host: &str, start: UnixSeconds) -> String {
    key(&[SHARED_HOUR, &sanitize(site), &sanitize(host), &time_key(start)])
}

pub fn node_list(origin: &str, scheduler: &str) -> String {
    key(&[NODE_LIST, origin, &sanitize(scheduler)])
}

pub fn run_samples(document_id: &str, start: UnixSeconds, host: &str) -> String {
    key(&[RUN_SAMPLES, document_id, &time_key(start), &sanitize(host)])
}

pub fn overview(document_id: &str, start: UnixSeconds) -> String {
    key(&[OVERVIEW, document_id, &time_key(start)])
}

pub fn running_figures(document_id: &str, start: UnixSeconds) -> String {
    key(&[RUNNING_FIGURES, document_id, &time_key(start)])
}

pub fn run_statistics(document_id: &str, start: UnixSeconds) -> String {
    key(&[RUN_STATISTICS, document_id, &time_key(start)])
}

/// Returns the start of an import's `imported` keys. The rest of each key is the `run` key that the import supplied.
pub fn import_prefix(import_id: &str) -> String {
    key(&[IMPORTED, import_id])
}

pub fn dirty_host(site: &str, host: &str) -> String {
    key(&[DIRTY, "host", site, host])
}

pub fn dirty_jobs(serial: u64) -> String {
    key(&[DIRTY, "jobs", &serial.to_string()])
}

pub fn parts(key: &str) -> impl Iterator<Item = &str> {
    key.split('\t')
}

pub fn kind(key: &str) -> &str {
    parts(key).next().unwrap_or_default()
}

/// Returns the `START` of an `hour` key.
pub fn parse_hour_start(key: &str) -> Option<UnixSeconds> {
    parts(key).nth(3)?.parse().ok()
}

/// Returns the `IMPORT` of an `imported` key.
pub fn parse_import_id(key: &str) -> Option<&str> {
    parts(key).nth(1)
}

/// Identifies a run in keys.
#[derive(Clone, Copy)]
pub struct RunId {
    pub document: JobId,
    pub start: UnixSeconds,
}

/// Returns the run of a key that is an `imported` key or has one of [`RUN_KINDS`].
pub fn parse_run(key: &str) -> Option<RunId> {
    let prefix_length = if kind(key) == IMPORTED { 2 } else { 0 };
    let mut run_parts = parts(key).skip(prefix_length);
    if !RUN_KINDS.contains(&run_parts.next()?) {
        return None;
    }
    let document = JobId::from_hex(run_parts.next()?)?;
    let start = run_parts.next()?.parse().ok()?;
    Some(RunId { document, start })
}

/// Returns a run's key with another document id.
pub fn replace_document(key: &str, old_id: &str, new_id: &str) -> String {
    key.replacen(old_id, new_id, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_parsed_from_its_own_keys_and_from_an_imports_key() {
        let document_id = JobId([7; 16]).to_hex();
        let samples_key = run_samples(&document_id, 1000, "n1");
        let imported_key = import_prefix("import1") + &samples_key;
        for key in [samples_key, imported_key, overview(&document_id, 1000), run_statistics(&document_id, 1000)] {
            let run = parse_run(&key).unwrap();
            assert_eq!(run.document.to_hex(), document_id);
            assert_eq!(run.start, 1000);
        }
        assert!(parse_run(&host(&document_id, "1000")).is_none());
    }

    #[test]
    fn a_tab_in_a_name_does_not_shift_the_parts_of_a_key() {
        let key = host_hour("a\tb", "n1", 3600, "lab");
        assert_eq!(key, "hour\ta?b\tn1\t00000003600\tlab\t");
        assert_eq!(parse_hour_start(&key), Some(3600));
    }
}
