//! One suite for every engine, and what only the embedded one has to show.

mod embedded;
mod sample;
mod suite;
