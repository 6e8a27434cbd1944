//! The site agent: everything that knows a scheduler. What it hands on is [`gridscope_schema::facts`].

pub mod collector;
pub mod credentials;
pub mod htcondor;
pub mod import;
pub mod input;
pub mod settings;

use gridscope_schema::UnixSeconds;

pub fn now() -> UnixSeconds {
    jiff::Timestamp::now().as_second()
}
