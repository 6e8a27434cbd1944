//! The commands that work on a whole store, one step at a time, and the private modules that they share.

pub mod backup;
pub mod check;
pub mod erase;
pub mod expire;
pub mod export;
pub mod rename;
pub mod restore;

mod backup_files;
mod export_format;
mod export_reader;
mod export_writer;
mod store_options;
mod tally;

pub use self::export_format::is_export;
pub use self::export_reader::ExportReader;
pub use self::tally::{EXIT_RECORDS_SKIPPED, Tally};
