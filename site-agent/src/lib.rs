//! The site agent: everything that knows a scheduler or a node. What it hands on is [`gridscope_schema::facts`].

mod archive;
pub mod checks;
pub mod collector;
pub mod commands;
pub mod credentials;
pub mod htcondor;
pub mod import;
pub mod input;
pub mod log;
pub mod node;
mod pace;
pub mod preview;
mod privacy;
pub mod restrictions;
pub mod run;
pub mod settings;
pub mod signals;
pub mod slurm;
mod source;
mod spool;
pub mod watch;

use gridscope_schema::UnixSeconds;

pub fn now() -> UnixSeconds {
    jiff::Timestamp::now().as_second()
}
