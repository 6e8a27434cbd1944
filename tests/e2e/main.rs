//! The real binaries, on loopback, fed recorded and made-up scheduler output. `tests/run` builds them first.

mod api;
mod bad_input;
mod commands;
mod faults;
mod following;
mod grid;
mod oracle;
mod real_pool;
mod recorded;
mod runs;
mod support;
mod workflows;
