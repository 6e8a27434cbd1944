//! Detects problems that affect many people, and stores them as incidents.
//!
//! Each subject, such as a site or a scheduler, has one record that is changed by compare-and-swap. Several gateways on
//! one store can therefore run the detectors at the same time.

mod detection;
mod detectors;
mod records;
mod requests;

pub use self::detection::{detect_and_update, detect_past_outages};
use self::records::update_subject;
pub use self::records::{all, id_of, rename};
pub use self::requests::{annotate, is_editable, list, note_id, remove_note, silence};

const DAY: i64 = 86_400;
