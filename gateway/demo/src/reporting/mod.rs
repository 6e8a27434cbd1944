//! The records that an HTCondor agent would have sent about the simulation at a given time.

mod crab_dag;
mod job;
mod queue_analysis;

pub use self::crab_dag::crab_dag_facts;
pub use self::job::job_facts;
pub use self::queue_analysis::queue_analysis;
