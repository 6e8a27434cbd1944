//! The way from a site to the gateway: agents, privacy settings and node samples.

mod chaos;
mod errors;
mod forwarding;
mod limits;
mod origins;
mod privacy;
mod series;
mod status;
