//! How the pending jobs of an origin match its pool.

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Clause, IdRange, MatchClass, MatchVerdict, QueueAnalysis, Resource, Shortfall};

use crate::crab;
use crate::scheduler::Scheduler;
use crate::workload::Task;
use crate::world::{MIB_PER_NODE, Node, scheduler_name};

/// Returns an analysis with one class for each task of `origin` that is still active.
pub fn queue_analysis(scheduler: &Scheduler, origin: usize) -> QueueAnalysis {
    let pool = &scheduler.nodes[scheduler.pool(origin)];
    let as_of = scheduler.watermark(origin);
    let active_tasks = scheduler.tasks.iter().filter(|task| task.origin == origin && task.busy_until() > as_of);
    let classes = active_tasks.map(|task| MatchClass { jobs: id_ranges(task), verdict: match_task(task, pool, as_of) });
    QueueAnalysis { scheduler: scheduler_name(origin), classes: classes.collect() }
}

/// Returns ranges that cover the scheduler ids of every possible submission of the task's jobs.
fn id_ranges(task: &Task) -> Vec<IdRange> {
    let clusters = task.cluster..=task.cluster + crab::MAX_RETRIES;
    clusters.map(|cluster| IdRange { prefix: format!("{cluster}."), first: 0, last: task.job_count as u64 }).collect()
}

fn match_task(task: &Task, pool: &[Node], at: UnixSeconds) -> MatchVerdict {
    let slots = pool.len() as u64;
    let nodes_with_data = pool.iter().filter(|node| task.has_data_at(node.site));
    let with_data_count = nodes_with_data.clone().count() as u64;
    let with_memory_count = if task.fits_in_node_memory() { slots } else { 0 };
    let clauses = vec![
        Clause { text: "stringListMember(TARGET.Site, DESIRED_Sites)".into(), slots: with_data_count },
        Clause { text: "TARGET.Memory >= RequestMemory".into(), slots: with_memory_count },
    ];
    let mut verdict = MatchVerdict { at, slots, clauses, ..MatchVerdict::default() };
    if task.fits_in_node_memory() {
        verdict.suitable = with_data_count;
        verdict.willing = with_data_count;
        verdict.free = nodes_with_data.filter(|node| task.has_room_on(node)).count() as u64;
    } else {
        verdict.shortfalls.push(Shortfall {
            resource: Resource::Memory,
            requested: u64::from(task.requested_mib) << 20,
            largest: u64::from(MIB_PER_NODE) << 20,
        });
    }
    verdict
}
