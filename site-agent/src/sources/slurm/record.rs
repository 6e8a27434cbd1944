//! One row of output from any of Slurm's tools, as text.
//!
//! [`Column`] is the allow-list: a column that is not listed there never leaves the site. Of a command or a comment,
//! only derived values leave.

use gridscope_schema::hostlist;
use strum::EnumCount;

use super::job_id::JobId;
use super::{times, values};

/// The meaning of a column, whichever tool printed it. Error messages show the variants' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum Column {
    JobId,
    RawId,
    Cluster,
    User,
    Uid,
    Account,
    Partition,
    Qos,
    /// A pending job's priority. Only the order of the queue uses it.
    Priority,
    State,
    /// Set for a job whose size has changed. `squeue` prints no usable time.
    ResizeTime,
    Reason,
    Dependency,
    ExitCode,
    Submit,
    Start,
    End,
    ElapsedRaw,
    Elapsed,
    Suspended,
    LimitMinutes,
    Limit,
    Nodes,
    Cpus,
    ReqCpus,
    NodeList,
    /// `NODELIST(REASON)`, the last column of `squeue`'s default output.
    NodesOrReason,
    ReqMem,
    /// The memory request in `squeue`. It is per node or per CPU, and `squeue` does not say which.
    MinMemory,
    /// The memory request per GPU.
    MemPerTres,
    /// What the memory request is per: `node`, `cpu` or `gpu`. No table has this column.
    MemoryPer,
    ReqTres,
    AllocTres,
    /// The job's total of generic resources, in releases before 20.11.
    AllocGres,
    TresPerNode,
    TotalCpu,
    UserCpu,
    SystemCpu,
    CpuTimeRaw,
    CpuTime,
    Tasks,
    MaxRss,
    MeanRss,
    /// `TRESUsageInTot`, the usage summed over a step's tasks.
    UsageTotal,
    EnergyRaw,
    WorkDir,
    StdOut,
    StdErr,
    /// 1 for a job that has a script, and 0 for an interactive job.
    BatchFlag,
    /// The job's script or program, with its arguments.
    Command,
    /// The command that submitted the job.
    SubmitLine,
    Comment,
    /// The job's comment in Snakemake's efficiency report.
    RuleName,
    Name,
    /// The job's name with invalid bytes read as Latin-1. It is set only for a row that is not valid UTF-8, and is only
    /// hashed into a sibling's id. No table has this column.
    Latin1Name,
    /// `sinfo`'s counts of a node's CPUs: allocated, idle, other and total.
    CpuStates,
    Memory,
    AllocMem,
    Gres,
    GresUsed,
    /// The batch script, which is fetched separately if the settings allow that. No table has this column.
    Script,
    /// The row number that a data frame adds. Its value is dropped.
    Index,
    /// Free text, such as an admin's comment. Its value is dropped.
    Text,
    /// Any unknown column. Its value is dropped.
    Other,
}

/// The part of Slurm that a record comes from, which decides which of its values can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    /// `sacct`, or another record of past jobs.
    Accounting,
    /// `squeue` or `scontrol`. Their times in the future are forecasts.
    Controller,
}

impl Column {
    /// Returns the column for a name in a header of `sacct`, `squeue` or `sinfo`. Case does not matter.
    pub fn from_name(name: &str) -> Column {
        use Column::*;
        match name.to_ascii_uppercase().replace(['_', ' '], "").as_str() {
            "" | "INDEX" | "UNNAMED:0" => Index,
            "JOBID" => JobId,
            "JOBIDRAW" => RawId,
            "CLUSTER" => Cluster,
            "USER" | "USERNAME" => User,
            "UID" => Uid,
            "ACCOUNT" => Account,
            "PARTITION" => Partition,
            "QOS" => Qos,
            "PRIORITY" => Priority,
            "RESIZETIME" => ResizeTime,
            "STATE" | "ST" => State,
            "REASON" => Reason,
            "DEPENDENCY" => Dependency,
            "EXITCODE" => ExitCode,
            "SUBMIT" | "SUBMITTIME" => Submit,
            "START" | "STARTTIME" => Start,
            "END" | "ENDTIME" => End,
            "ELAPSEDRAW" => ElapsedRaw,
            "ELAPSED" | "TIME" => Elapsed,
            "SUSPENDED" => Suspended,
            "TIMELIMITRAW" => LimitMinutes,
            "TIMELIMIT" | "TIMELIMI" => Limit,
            "NNODES" | "ALLOCNODES" | "NODES" => Nodes,
            "NCPUS" | "ALLOCCPUS" | "CPUS" => Cpus,
            "REQCPUS" => ReqCpus,
            "NODELIST" => NodeList,
            "NODELIST(REASON)" => NodesOrReason,
            "REQMEM" => ReqMem,
            "MINMEMORY" => MinMemory,
            "MEMPERTRES" => MemPerTres,
            "REQTRES" => ReqTres,
            "ALLOCTRES" | "TRESALLOC" => AllocTres,
            "ALLOCGRES" => AllocGres,
            "TRESPERNODE" | "REQGRES" => TresPerNode,
            "TOTALCPU" => TotalCpu,
            "USERCPU" => UserCpu,
            "SYSTEMCPU" => SystemCpu,
            "CPUTIMERAW" => CpuTimeRaw,
            "CPUTIME" => CpuTime,
            "NTASKS" => Tasks,
            "MAXRSS" => MaxRss,
            "AVERSS" => MeanRss,
            "TRESUSAGEINTOT" => UsageTotal,
            "CONSUMEDENERGYRAW" => EnergyRaw,
            "WORKDIR" => WorkDir,
            "STDOUT" => StdOut,
            "STDERR" => StdErr,
            "JOBNAME" | "NAME" => Name,
            "CPUS(A/I/O/T)" => CpuStates,
            "MEMORY" => Memory,
            "ALLOCMEM" => AllocMem,
            "GRES" => Gres,
            "GRESUSED" => GresUsed,
            "BATCHFLAG" => BatchFlag,
            "COMMAND" => Command,
            "SUBMITLINE" => SubmitLine,
            "COMMENT" => Comment,
            "RULENAME" => RuleName,
            "ADMINCOMMENT" | "SYSTEMCOMMENT" | "CONSTRAINTS" | "FEATURES" | "EXTRA" | "CONTAINER" | "WCKEY" => Text,
            _ => Other,
        }
    }

    /// Whether people write this column's values, which may then contain a separator or a line break.
    pub fn is_free_text(self) -> bool {
        use Column::*;
        matches!(self, Name | WorkDir | StdOut | StdErr | Text | Reason | NodesOrReason)
            || matches!(self, Command | SubmitLine | Comment | RuleName)
    }

    /// Whether `text` could be a value of this column. The check only has to tell a column from its neighbours.
    pub fn accepts(self, text: &str, separator: &str) -> bool {
        use Column::*;
        if values::is_missing(text) {
            return !matches!(self, JobId | State);
        }
        let is_digits_or =
            |others: &str| text.chars().all(|character| character.is_ascii_digit() || others.contains(character));
        let has_separator = text.contains(separator);
        // Some values have punctuation of their own, which may be the table's separator too.
        let has_no_separator_except = |punctuation: &str| !has_separator || punctuation.contains(separator);
        match self {
            WorkDir => text.starts_with('/'),
            JobId | RawId => is_job_id(text),
            Submit | Start | End => times::is_time(text),
            Index | Uid | ElapsedRaw | LimitMinutes | CpuTimeRaw | EnergyRaw => is_digits_or(""),
            Nodes | Cpus | ReqCpus | Tasks | MaxRss | MeanRss | ReqMem | MinMemory => is_digits_or(".KMGTPcn-"),
            Elapsed | Suspended | Limit | CpuTime | TotalCpu | UserCpu | SystemCpu => {
                text.contains(':') && values::parse_duration_millis(text).is_some()
            }
            ExitCode => {
                let is_code_and_signal = is_digits_or(":") && text.matches(':').count() == 1;
                is_code_and_signal || (is_digits_or("") && separator != ":")
            }
            State => {
                text.starts_with(|first: char| first.is_ascii_alphabetic()) && (!has_separator || separator == " ")
            }
            ReqTres | AllocTres | UsageTotal => values::is_tres(text) && has_no_separator_except(",:/="),
            NodeList => !text.contains('=') && has_no_separator_except(",-") && hostlist::expand(text).is_ok(),
            Partition | Dependency | AllocGres | TresPerNode | MemPerTres | Gres | GresUsed | Other => {
                has_no_separator_except(",:")
            }
            _ => self.is_free_text() || !has_separator,
        }
    }
}

fn is_job_id(text: &str) -> bool {
    JobId::parse(text).is_ok()
}

/// The values of one job, step or node, by column.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub tool: Tool,
    /// The number of the table that the record is in. A file can hold several tables.
    pub table_number: u32,
    /// Whether the source keeps exit codes above 127. Before 25.11, `sacct`'s tables did not.
    pub has_full_exit_code: bool,
    /// Whether the source has replaced the job's id in the paths of the output files, as `scontrol` does.
    pub has_expanded_paths: bool,
    /// The number of values that were placeholders, such as `NO_VAL`.
    pub placeholder_count: u8,
    values: [Option<String>; Column::COUNT],
}

/// The result of parsing one row of a table, or one entry of the job completion log.
pub struct Row {
    /// The number of the row's first line.
    pub line: u64,
    /// The record, or the reason why the row cannot be read.
    pub record: Result<Record, String>,
}

/// Identifies one run of a job in the live queue.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RunId {
    pub raw_id: String,
    start: String,
}

impl Record {
    pub fn new(tool: Tool) -> Record {
        Record {
            tool,
            table_number: 0,
            has_full_exit_code: tool == Tool::Controller,
            has_expanded_paths: false,
            placeholder_count: 0,
            values: [const { None }; Column::COUNT],
        }
    }

    /// Sets the column unless it has a value. Of two columns with the same meaning, the first with a value is kept.
    pub fn set(&mut self, column: Column, text: &str) {
        let text = if column == Column::Name { text } else { text.trim() };
        let is_dropped = matches!(column, Column::Index | Column::Text | Column::Other);
        if !is_dropped && self.get(column).is_none() {
            self.replace(column, text);
        }
    }

    pub fn replace(&mut self, column: Column, text: &str) {
        self.values[column as usize] = Some(text.into());
    }

    pub fn clear(&mut self, column: Column) {
        self.values[column as usize] = None;
    }

    /// Returns the column's text, even if that is empty or a word for "no value" such as `Unknown`.
    pub fn get_raw(&self, column: Column) -> Option<&str> {
        self.values[column as usize].as_deref()
    }

    /// Whether the source has this column, with or without a value.
    pub fn has_column(&self, column: Column) -> bool {
        self.get_raw(column).is_some()
    }

    /// Returns the column's value, or `None` if the column is absent or says that there is no value.
    pub fn get(&self, column: Column) -> Option<&str> {
        use Column::*;
        let text = self.get_raw(column)?;
        let is_missing = match column {
            // A word such as "none" or "unlimited" can be a real name.
            Name | Latin1Name | User | Account | Partition | Qos => matches!(text, "" | "(null)"),
            _ => values::is_missing(text),
        };
        (!is_missing).then_some(text)
    }

    /// Parses the column's value, if it has one. If `parse` fails, the error says that the value is not `expected`.
    pub fn parse_value<T>(
        &self,
        column: Column,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(text) = self.get(column) else { return Ok(None) };
        match parse(text) {
            Some(value) => Ok(Some(value)),
            None => Err(format!("{column:?}: {:?} is not {expected}", text.chars().take(60).collect::<String>())),
        }
    }

    pub fn id(&self) -> Option<&str> {
        self.get(Column::JobId).or(self.get(Column::RawId))
    }

    pub fn parse_id(&self) -> Result<JobId<'_>, String> {
        JobId::parse(self.id().unwrap_or_default())
    }

    pub fn run_id(&self) -> Option<RunId> {
        Some(RunId { raw_id: self.get(Column::RawId)?.to_owned(), start: self.get(Column::Start)?.to_owned() })
    }

    /// Returns the list of trackable resources in the column.
    pub fn tres(&self, column: Column) -> Option<values::Tres<'_>> {
        self.get(column).map(values::Tres)
    }

    /// Returns the host list of the job's or the step's nodes.
    pub fn hosts(&self) -> Option<&str> {
        let nodes_unless_reason = self.get(Column::NodesOrReason).filter(|text| !text.starts_with('('));
        self.get(Column::NodeList).or(nodes_unless_reason)
    }

    pub fn has_state(&self, state: &str) -> bool {
        self.get(Column::State) == Some(state)
    }
}
