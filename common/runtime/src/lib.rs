//! What all gridscope programs share: settings files, logging, signals, the clock, retry delays and text.

pub mod backoff;
pub mod calendar;
pub mod clock;
pub mod format;
pub mod log;
pub mod paragraph;
pub mod settings;
pub mod signals;
pub mod text;
pub mod when;
