//! Reads schedulers, nodes and saved files, and turns their records into facts.

pub mod checks;
pub mod collector;
pub mod commands;
pub mod files;
pub mod htcondor;
pub mod node;
mod pace;
pub mod settings;
pub mod slurm;
#[cfg(test)]
pub(crate) mod test_support;
pub mod watch;
