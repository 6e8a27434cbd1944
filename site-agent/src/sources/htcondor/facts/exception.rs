//! Reads the exception that CMS's job wrapper reports through Chirp, if the site forwards errors.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use gridscope_runtime::text;
use gridscope_schema::facts::RunError;
use gridscope_schema::merge::FieldGroup;

use super::job::Job;

const MAX_MESSAGE_BYTES: u64 = 64 << 10;

/// Returns the error of a completed job's last run. Its version is lower than that of any error from a file.
pub fn read(job: &Job) -> FieldGroup<RunError> {
    let catalogue = job.settings.error_catalogue.as_ref()?;
    // The message outlives its run, but each run that gets to the end of cmsRun sets the exit code.
    if !job.has_completed() || job.ad.int("Chirp_WMCore_cmsRun_ExitCode")? == 0 {
        return None;
    }
    let attribute = job.ad.raw_text("Chirp_WMCore_cmsRun_Exception_Message")?;
    let message = decompress(attribute.bytes());
    let error = catalogue.find_in_text(&text::decode(message.as_deref().unwrap_or(attribute.bytes())))?;
    job.versioned(Vec::new(), error)
}

/// Undoes WMCore's zlib and base64. The text may still have the quotes of a Python bytes literal.
fn decompress(attribute: &[u8]) -> Option<Vec<u8>> {
    let encoded = attribute.strip_prefix(b"b'").and_then(|rest| rest.strip_suffix(b"'")).unwrap_or(attribute);
    let compressed = STANDARD.decode(encoded).ok()?;
    let mut message = Vec::new();
    ZlibDecoder::new(&compressed[..]).take(MAX_MESSAGE_BYTES).read_to_end(&mut message).ok()?;
    // A cut line could end in a part of a secret.
    if message.len() as u64 == MAX_MESSAGE_BYTES {
        message.truncate(message.iter().rposition(|byte| *byte == b'\n')?);
    }
    Some(message)
}
