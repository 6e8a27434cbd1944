//! The records of an agent's request. They are compressed here, as few changes to a zstd frame leave it readable.

#![no_main]

use gridscope_fuzz::segments;
use gridscope_schema::wire;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    let mut segment = vec![wire::VERSION];
    segment.extend(zstd::bulk::compress(input, 1).unwrap());
    segments::check(&segment);
});
