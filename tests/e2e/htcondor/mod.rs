//! Reading HTCondor: recordings, made-up ads and a real pool.

mod crab;
mod faults;
mod following;
mod oracle;
mod real_pool;
mod recorded;
mod records;
mod runs;
mod workflows;
