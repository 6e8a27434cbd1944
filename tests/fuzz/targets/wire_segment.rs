//! An agent's request, as it arrives.

#![no_main]

use gridscope_fuzz::segments;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    segments::check(input);
});
