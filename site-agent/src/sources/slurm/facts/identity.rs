//! Which job a record is of. Stored jobs are found by these keys, so they must never change.

use gridscope_schema::facts::JobKey;
use gridscope_schema::hostlist;

/// The most tasks that one row of an array may stand for.
pub const MAX_TASKS: usize = 100_000;

/// `1004`, `1015_3`, `1036_[4-9%2]` or `1013+1`, and for a step a dot and its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId<'a> {
    pub allocation: &'a str,
    pub step: Option<&'a str>,
    /// Of the array, the heterogeneous job or the single one.
    pub task: &'a str,
    range: Option<&'a str>,
}

impl<'a> JobId<'a> {
    pub fn parse(text: &'a str) -> Result<JobId<'a>, String> {
        if text.contains("_[") && (text.contains("...") || !text.ends_with(']')) {
            return Err(format!("the array {text:?} is cut short: save it with SLURM_BITSTR_LEN=0"));
        }
        let (allocation, step) =
            text.split_once('.').map_or((text, None), |(allocation, step)| (allocation, Some(step)));
        let (task, part) = allocation.split_once(['_', '+']).unwrap_or((allocation, "0"));
        let range = part.strip_prefix('[').and_then(|range| range.strip_suffix(']')?.split('%').next());
        let is_number = |text: &str| (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_name =
            |step: &str| (1..=32).contains(&step.len()) && step.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        if is_number(task) && (range.is_some() || is_number(part)) && step.is_none_or(is_name) {
            Ok(JobId { allocation, step, task, range })
        } else {
            Err(format!("{:?} is not a job id", text.chars().take(60).collect::<String>()))
        }
    }

    pub fn is_range(&self) -> bool {
        self.range.is_some()
    }

    /// The id of each job that it stands for.
    pub fn jobs(&self) -> Result<Vec<String>, String> {
        let Some(range) = self.range else { return Ok(vec![self.allocation.into()]) };
        let numbers =
            hostlist::numbers(range, MAX_TASKS).map_err(|problem| format!("the array {}: {problem}", self.task))?;
        Ok(numbers.into_iter().map(|number| format!("{}_{number}", self.task)).collect())
    }
}

/// It has no owner or cluster, which saved output may lack. The gateway tells the jobs of one id apart.
pub fn job_key(task: &str, id: &str) -> JobKey {
    JobKey { owner: "(slurm)".into(), task: format!("slurm:{task}"), job: id.into() }
}
