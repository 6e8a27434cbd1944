//! Parses Slurm's ids of jobs, array tasks and steps.

use gridscope_schema::hostlist;

/// The largest number of array tasks that one row may stand for.
const MAX_ARRAY_TASKS: usize = 100_000;

/// An id such as `1004`, `1015_3`, `1036_[4-9%2]` or `1013+1`. A step's id adds a dot and the step's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId<'a> {
    /// The id without the step.
    pub allocation: &'a str,
    pub step: Option<&'a str>,
    /// The leading number: the id of the array, the heterogeneous job or the single job.
    pub task: &'a str,
    /// The array indexes in the brackets, without the `%` limit.
    range: Option<&'a str>,
}

impl<'a> JobId<'a> {
    pub fn parse(text: &'a str) -> Result<JobId<'a>, String> {
        if text.contains("_[") && (text.contains("...") || !text.ends_with(']')) {
            return Err(format!("the array {text:?} is cut short: save it with SLURM_BITSTR_LEN=0"));
        }
        let (allocation, step) = match text.split_once('.') {
            Some((allocation, step)) => (allocation, Some(step)),
            None => (text, None),
        };
        let (task, index) = allocation.split_once(['_', '+']).unwrap_or((allocation, "0"));
        let in_brackets = index.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let range = in_brackets.and_then(|indexes| indexes.split('%').next());
        if is_id_number(task) && (range.is_some() || is_id_number(index)) && step.is_none_or(is_step_name) {
            Ok(JobId { allocation, step, task, range })
        } else {
            Err(format!("{:?} is not a job id", text.chars().take(60).collect::<String>()))
        }
    }

    /// Whether the id stands for a range of array tasks.
    pub fn is_range(&self) -> bool {
        self.range.is_some()
    }

    /// Returns the id of each job that this id stands for.
    pub fn expand(&self) -> Result<Vec<String>, String> {
        let Some(range) = self.range else { return Ok(vec![self.allocation.into()]) };
        let indexes = hostlist::numbers(range, MAX_ARRAY_TASKS)
            .map_err(|problem| format!("the array {}: {problem}", self.task))?;
        Ok(indexes.into_iter().map(|index| format!("{}_{index}", self.task)).collect())
    }
}

fn is_id_number(text: &str) -> bool {
    (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_step_name(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+')
}
