//! The gateway as a process: its data folder, its HTTP routes, TLS, limits and background tasks.

mod admission;
mod cookies;
pub mod data_folder;
mod demo;
mod issuer_client;
mod listener;
pub mod local_agent;
mod notification_channels;
mod rate_limits;
mod refusals;
mod routes;
pub mod serve;
mod server_task;
pub mod settings;
pub mod socket;
pub mod store_location;
mod tls;

pub use self::routes::Assets;

#[cfg(test)]
mod settings_reference;
