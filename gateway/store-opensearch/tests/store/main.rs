//! The suite that every engine passes, and the tests of the cluster engine alone.

mod cluster;
#[path = "../../../store/tests/store/sample.rs"]
mod sample;
#[path = "../../../store/tests/store/suite.rs"]
mod suite;
#[path = "../../../store/tests/store/summaries.rs"]
mod summaries;
