//! Describes what a file seems to be, when no job can be read from it.

use gridscope_runtime::text;

use crate::sources::slurm;

const NO_KNOWN_FORMAT: &str = "this is not a history, epoch, queue or event log, nor the -long, -json, -jsonl or -xml output \
    of condor_q, condor_history or condor_status, nor that of sacct, squeue or scontrol, nor a \
    jobcomp log, adstash's search results or a ClusterCockpit job";

/// The first bytes of common binary formats, each with a description and advice.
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

/// Job states that show a line to be a row of Slurm's.
const SLURM_STATES: [&str; 8] =
    ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "RUNNING", "PENDING", "OUT_OF_ME", "NODE_FAIL"];

/// Describes the file if it is in a known binary format. No parser should be tried on such a file.
pub fn describe_binary_format(start: &[u8]) -> Option<String> {
    if start.get(257..262) == Some(b"ustar") {
        return Some("this is a tar archive: unpack it, and import the folder".into());
    }
    let (_, format) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature))?;
    Some(format!("this seems to be {format}"))
}

/// Describes the file if it is in a known text format that cannot be imported.
pub fn describe_text_format(start: &[u8]) -> Option<String> {
    if slurm::is_table_without_job_ids(start) {
        return Some("this table of Slurm's has no column JobID, so its jobs cannot be told apart".into());
    }
    let text = text::decode(start);
    let text = text.trim_start();
    let lines: Vec<&str> = text.lines().take(50).collect();
    let first_line = lines.first().copied().unwrap_or_default();
    let has_line_with = |words: &[&str]| lines.iter().any(|line| words.iter().all(|word| line.contains(word)));
    let has_line_starting = |prefix: &str| lines.iter().any(|line| line.to_ascii_lowercase().starts_with(prefix));
    let starts_with_digit = first_line.starts_with(|character: char| character.is_ascii_digit());
    let format = if has_line_starting("-- schedd:") || has_line_with(&["ID", "OWNER", "SUBMITTED"]) {
        "the table of condor_q or condor_history: save it again with -long or -json"
    } else if has_line_with(&["Name", "OpSys", "Activity"]) {
        "the table of condor_status: save it again with -long or -json"
    } else if has_line_with(&["PARTITION", "AVAIL"])
        || has_line_with(&["NODELIST", "STATE"])
        || has_line_starting("nodename=")
    {
        "a list of Slurm's nodes, which has no jobs"
    } else if has_line_with(&["JobID", "MaxRSS"]) || has_line_with(&["JobID", "AveRSS"]) {
        "the output of sstat, which has steps but no jobs: use sacct"
    } else if has_line_starting("job id:") && has_line_starting("state:") {
        "the output of seff: use sacct"
    } else if first_line.starts_with('[')
        && (text.contains("JobId=") || text.contains("slurmctld"))
        && !text.contains('{')
    {
        "the log of one of Slurm's daemons: use sacct, or the jobcomp log"
    } else if has_line_starting("sacct: error") || has_line_starting("squeue: error") {
        "an error message of Slurm's, with no table"
    } else if first_line.starts_with("#!") || has_line_starting("#sbatch") {
        "a script"
    } else if has_line_starting("queue") && has_line_starting("executable") {
        "an HTCondor submit file"
    } else if has_line_with(&[";E;", "user="]) || has_line_with(&[";Q;", "queue="]) {
        "an accounting log of PBS, which gridscope does not read"
    } else if has_line_starting("<!doctype html") || has_line_starting("<html") {
        "a web page"
    } else if starts_with_digit
        && (first_line.contains('|') || SLURM_STATES.iter().any(|state| has_line_with(&[state])))
    {
        "the output of sacct or squeue without its header line: name its columns with --columns"
    } else {
        return None;
    };
    Some(format!("this seems to be {format}"))
}

/// Describes, roughly, a file that is in no known format.
pub fn describe_unknown_format(start: &[u8]) -> String {
    let text = text::decode(start);
    let text = text.trim_start();
    let first_line = text.lines().next().unwrap_or_default();
    let format = if start.contains(&0) {
        "binary data"
    } else if text.starts_with(['{', '[']) {
        "JSON of another kind"
    } else if text.starts_with('<') {
        "XML of another kind"
    } else if ['|', ',', ';', '\t'].iter().any(|separator| first_line.matches(*separator).count() >= 2) {
        "a table whose first line names none of sacct's columns; without that line, --columns can name them"
    } else {
        "other text"
    };
    format!("{NO_KNOWN_FORMAT}: it seems to be {format}")
}
