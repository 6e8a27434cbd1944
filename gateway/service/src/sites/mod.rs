//! Sites: their totals, health, capacity, settings and notices. The counts cover everyone's jobs, and name no one.

pub mod board;
pub mod capacity;
pub mod notices;
pub mod outcomes;
pub mod pledges;
pub mod settings;
pub mod totals;
