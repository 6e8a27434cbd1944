//! A file of ads in any syntax: read, evaluated, and turned into facts.

#![no_main]

use std::io;
use std::io::Read;

use classad::{Ad, Context, EvalError, Next, Reader};
use gridscope_fuzz::{NOW, import, jobs};
use libfuzzer_sys::fuzz_target;

/// The reader finds the syntax in its first read, so that one is left whole.
const FIRST_READ_BYTES: usize = 8 << 10;
const PIECE_BYTES: usize = 61;

fuzz_target!(|input: &[u8]| {
    let (ads, is_damaged) = read_all(Reader::new(input), input.len());
    if !is_damaged && input.len() > FIRST_READ_BYTES {
        let (start, rest) = input.split_at(FIRST_READ_BYTES);
        let (in_pieces, _) = read_all(Reader::new(start.chain(InPieces(rest))), input.len());
        let is_same = ads.len() == in_pieces.len() && ads.iter().zip(&in_pieces).all(|(a, b)| a.iter().eq(b.iter()));
        assert!(is_same, "the ads depend on how their bytes arrive");
    }
    ads.iter().for_each(evaluate);
    read_all(Reader::following(input, (0, 1)), input.len());
    jobs::check(&import::jobs_in(input));
});

/// Gives a few bytes at a time, as a pipe may.
struct InPieces<'a>(&'a [u8]);

impl Read for InPieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(PIECE_BYTES);
        self.0.read(&mut buffer[..length])
    }
}

/// The sound ads, and whether there were others.
fn read_all(mut reader: Reader<impl Read>, length: usize) -> (Vec<Ad>, bool) {
    let (mut ads, mut is_damaged, mut ad) = (Vec::new(), false, Ad::default());
    for _ in 0..length + 2 {
        match reader.read(&mut ad).unwrap() {
            Next::Ad => ads.push(ad.clone()),
            Next::Damaged(_) => is_damaged = true,
            Next::End => return (ads, is_damaged),
        }
        assert!(reader.position().0 <= length as u64, "the reader stands past the end");
    }
    panic!("the reader does not come to an end");
}

fn evaluate(ad: &Ad) {
    let context = Context::new(ad).at(NOW);
    for (name, text) in ad.iter() {
        let Ok(name) = std::str::from_utf8(name) else { continue };
        assert_eq!(ad.text(&name.to_ascii_uppercase()), Some(text), "{name} is listed, but not found");
        // Each attribute has a budget of its own, and many may refer to the one that exhausts it.
        if matches!(context.attribute(name), Err(EvalError::Budget)) {
            return;
        }
    }
}
