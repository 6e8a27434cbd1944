//! The gateway as a process: its data folder, its HTTP routes, TLS, limits and background tasks.

mod channels;
mod cookies;
pub mod data_folder;
mod demo;
mod entrance;
mod es;
mod fairness;
mod http;
mod issuers;
mod listening;
pub mod local_agent;
mod openid;
mod pages;
pub mod serve;
pub mod settings;
mod shares;
mod sign_in;
pub mod socket;
pub mod store_choice;
mod tls;

pub use self::pages::Assets;
