//! The system clock.

use gridscope_schema::UnixSeconds;

pub fn now() -> UnixSeconds {
    jiff::Timestamp::now().as_second()
}
