//! Selects a task, or the part of a task that a scheduler's id names.

use gridscope_schema::field::Field;
use gridscope_store::query::Filter;

/// Stands between the task's id and the part in a selection's id.
const SEPARATOR: char = '~';
const JOB_ID_LENGTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub task_id: String,
    pub part: Option<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The jobs of one HTCondor cluster, or of one Slurm job or array, with their later tries.
    Submission(String),
    /// All tries of one job, by their work id.
    Job(String),
}

impl Selection {
    pub fn whole(task_id: &str) -> Selection {
        Selection { task_id: task_id.into(), part: None }
    }

    /// Reads the result of [`Selection::id`]. Any other text is taken for a task's id.
    pub fn from_id(id: &str) -> Selection {
        let Some((task_id, part)) = id.split_once(SEPARATOR) else { return Selection::whole(id) };
        let part = if part.len() == JOB_ID_LENGTH { Part::Job(part.into()) } else { Part::Submission(part.into()) };
        Selection { task_id: task_id.into(), part: Some(part) }
    }

    /// Returns the task's id, followed by the part if there is one.
    pub fn id(&self) -> String {
        match &self.part {
            Some(Part::Submission(part) | Part::Job(part)) => format!("{}{SEPARATOR}{part}", self.task_id),
            None => self.task_id.clone(),
        }
    }

    /// Selects the rows in every table.
    pub fn rows(&self) -> Filter {
        let task = Filter::is(Field::TaskId, self.task_id.as_str());
        match &self.part {
            Some(Part::Submission(id)) => task.and(Filter::is(Field::SubmissionId, id.as_str())),
            Some(Part::Job(work_id)) => task.and(tries_of(work_id)),
            None => task,
        }
    }
}

/// Selects all tries of the job with this work id.
pub(crate) fn tries_of(work_id: &str) -> Filter {
    Filter::Any(vec![Filter::is(Field::JobId, work_id), Filter::is(Field::FirstJobId, work_id)])
}
