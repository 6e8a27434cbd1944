//! Says what a file seems to be, when no job could be read from it.

use crate::sources::slurm;

const KNOWN_FORMATS: &str = "this is not a history, epoch or queue log file, nor the -long, -json, -jsonl or -xml output \
                             of condor_q, condor_history or condor_status, nor that of sacct, squeue or scontrol, nor a \
                             jobcomp log, adstash's search results or a ClusterCockpit job";

const SIGNATURES: [(&[u8], &str); 9] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet: unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook: save it as CSV"),
    (b"BZh", "compressed with bzip2: pipe it through `bzcat` into `gridscope import -`"),
    (b"\xfd7zXZ", "compressed with xz: pipe it through `xzcat` into `gridscope import -`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: pipe it through `zstdcat` into `gridscope import -`"),
    (b"PAR1", "a Parquet file: save it as CSV"),
    (b"SQLite format 3", "an SQLite database: save its table of jobs as CSV"),
    (b"%PDF", "a PDF document"),
    (b"\x7fELF", "a program"),
];

/// A file that no reader is to be tried on.
pub fn binary_format(start: &[u8]) -> Option<String> {
    if start.get(257..262) == Some(b"ustar") {
        return Some("this is a tar archive: unpack it, and import the folder".into());
    }
    let (_, format) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature))?;
    Some(format!("this seems to be {format}"))
}

/// Text that is plainly in another format than those that are read.
pub fn text_format(start: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let lines = Vec::from_iter(text.lines().take(50));
    let first = lines.first().copied().unwrap_or_default();
    let has_line_with = |words: &[&str]| lines.iter().any(|line| words.iter().all(|word| line.contains(word)));
    let has_line_from = |start: &str| lines.iter().any(|line| line.to_ascii_lowercase().starts_with(start));
    let starts_with_digit = first.starts_with(|character: char| character.is_ascii_digit());
    let states = ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "RUNNING", "PENDING", "OUT_OF_ME", "NODE_FAIL"];
    let format = if slurm::lacks_ids(start) {
        return Some("this table of Slurm's has no column JobID, so its jobs cannot be told apart".into());
    } else if starts_with_digit && first.get(3..5) == Some(" (") && lines.contains(&"...") {
        "an HTCondor event log: import the schedd's history, or the output of `condor_history -long`"
    } else if has_line_from("-- schedd:") || has_line_with(&["ID", "OWNER", "SUBMITTED"]) {
        "the table of condor_q or condor_history: save it again with -long or -json"
    } else if has_line_with(&["Name", "OpSys", "Activity"]) {
        "the table of condor_status: save it again with -long or -json"
    } else if has_line_with(&["PARTITION", "AVAIL"])
        || has_line_with(&["NODELIST", "STATE"])
        || has_line_from("nodename=")
    {
        "a list of Slurm's nodes, which has no jobs"
    } else if has_line_with(&["JobID", "MaxRSS"]) || has_line_with(&["JobID", "AveRSS"]) {
        "the output of sstat, which has steps but no jobs: use sacct"
    } else if has_line_from("job id:") && has_line_from("state:") {
        "the output of seff: use sacct"
    } else if first.starts_with('[') && (text.contains("JobId=") || text.contains("slurmctld")) && !text.contains('{') {
        "the log of one of Slurm's daemons: use sacct, or the jobcomp log"
    } else if has_line_from("sacct: error") || has_line_from("squeue: error") {
        "an error message of Slurm's, with no table"
    } else if first.starts_with("#!") || has_line_from("#sbatch") {
        "a script"
    } else if has_line_from("queue") && has_line_from("executable") {
        "an HTCondor submit file"
    } else if has_line_with(&[";E;", "user="]) || has_line_with(&[";Q;", "queue="]) {
        "an accounting log of PBS, which gridscope does not read"
    } else if has_line_from("<!doctype html") || has_line_from("<html") {
        "a web page"
    } else if starts_with_digit && (first.contains('|') || states.iter().any(|state| has_line_with(&[state]))) {
        "the output of sacct or squeue without its header line: name its columns with --columns"
    } else {
        return None;
    };
    Some(format!("this seems to be {format}"))
}

/// For a file that is in no format that is known by name.
pub fn unknown_format(start: &[u8]) -> String {
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let first = text.lines().next().unwrap_or_default();
    let format = if start.contains(&0) {
        "binary data"
    } else if text.starts_with(['{', '[']) {
        "JSON of another kind"
    } else if text.starts_with('<') {
        "XML of another kind"
    } else if ['|', ',', ';', '\t'].iter().any(|separator| first.matches(*separator).count() >= 2) {
        "a table whose first line names none of sacct's columns; without that line, --columns can name them"
    } else {
        "other text"
    };
    format!("{KNOWN_FORMATS}: it seems to be {format}")
}
