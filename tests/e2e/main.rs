//! The real binaries, on loopback, fed recorded and made-up scheduler output. `tests/run` builds them first.

mod agent;
mod analysis;
mod auth;
mod cli;
mod htcondor;
mod slurm;
mod storage;
mod support;
mod web;
