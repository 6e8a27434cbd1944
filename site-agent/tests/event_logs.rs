//! HTCondor's event logs, from files to attempts.

#[path = "event_logs/damage.rs"]
mod damage;
#[path = "event_logs/made_up.rs"]
mod made_up;
#[path = "event_logs/oracles.rs"]
mod oracles;
#[path = "event_logs/recorded.rs"]
mod recorded;
#[path = "event_logs/support.rs"]
mod support;
