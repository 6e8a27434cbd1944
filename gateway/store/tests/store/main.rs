//! The suite that every engine passes, and the tests of the embedded engine alone.

mod embedded;
mod recent_changes;
mod sample;
mod suite;
mod summaries;
