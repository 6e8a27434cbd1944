//! Turns the output of Slurm's tools into facts.
//!
//! The parsers [`table`], [`json`], [`scontrol`] and [`jobcomp`] each produce one [`Record`] for each job or step.
//! An [`Intake`] attaches the steps to their allocation, and converts the allocation with [`facts`].
//! For a live cluster, [`monitor`] runs the commands in [`tools`] at each poll.

mod accounting;
mod changes;
mod cluster;
mod decoding;
mod details;
pub mod discover;
mod duplicates;
mod facts;
mod field_limit;
mod format;
mod header;
mod intake;
mod job_id;
mod jobcomp;
mod json;
pub mod monitor;
mod nodes;
mod placeholders;
mod queue;
mod record;
mod rows;
mod scontrol;
mod scripts;
mod settings;
mod splitting;
mod table;
mod times;
mod tools;
mod values;
mod warnings;

pub(crate) use self::facts::job_key;
pub(crate) use self::format::Format;
pub(crate) use self::header::{Header, is_table_without_job_ids};
pub(crate) use self::intake::{Intake, Location};
pub(crate) use self::record::{Column, Record, Tool};
pub(crate) use self::scontrol::add_free_text_values;
pub use self::settings::SlurmSettings;
