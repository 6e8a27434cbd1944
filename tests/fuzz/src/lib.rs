//! What the fuzz targets share.
//!
//! Private modules of the product are compiled in by their paths, here and in the targets. That opens them to the
//! fuzzer, and spares it the build of the server and the service.

pub mod import;
pub mod jobs;
pub mod pki;
#[allow(dead_code)]
#[path = "../../../gateway/service/src/ingest/agents/refusal.rs"]
mod refusal;
#[allow(dead_code)]
#[path = "../../../gateway/service/src/ingest/agents/validation.rs"]
mod validation;
pub mod segments;

use gridscope_schema::UnixSeconds;

/// Some weeks after the recordings. A fixed clock makes a finding repeat.
pub const NOW: UnixSeconds = 1_800_000_000;
