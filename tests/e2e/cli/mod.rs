//! The command line, and the manual's examples.

mod bad_input;
mod commands;
mod manual;
mod scripting;
mod tutorials;
