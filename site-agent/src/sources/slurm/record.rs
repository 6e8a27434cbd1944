//! One row of any of Slurm's tools, as text. The columns here are the allow-list: no other leaves the site.

use strum::EnumCount;

use super::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum Column {
    JobId,
    RawId,
    Cluster,
    User,
    Uid,
    Account,
    Partition,
    State,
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
    /// `squeue`'s usual last column.
    NodesOrReason,
    ReqMem,
    /// `squeue`'s amount for each node or each CPU. It does not say which.
    MinMemory,
    /// The amount for each GPU.
    MemPerTres,
    /// `node`, `cpu` or `gpu`. No table has it.
    MemoryPer,
    ReqTres,
    AllocTres,
    /// Before 20.11, the job's total.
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
    UsageTotal,
    EnergyRaw,
    WorkDir,
    StdOut,
    StdErr,
    Name,
    CpuStates,
    Memory,
    AllocMem,
    Gres,
    GresUsed,
    /// No table has it. It is asked for by itself, where the settings allow.
    Script,
    /// The row's number, from a data frame. It is not read.
    Index,
    /// Free text that is not read.
    Text,
    Other,
}

/// Which tool a record is from, which decides what it can vouch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tool {
    Accounting,
    /// `squeue` or `scontrol`. Times that have yet to come are forecasts.
    Controller,
}

impl Column {
    /// From a header of `sacct`, `squeue` or `sinfo`, in any case.
    pub fn named(name: &str) -> Column {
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
            "COMMENT" | "ADMINCOMMENT" | "SYSTEMCOMMENT" | "SUBMITLINE" | "CONSTRAINTS" | "FEATURES" | "EXTRA"
            | "COMMAND" | "CONTAINER" | "WCKEY" => Text,
            _ => Other,
        }
    }

    /// Whether people write it, so that it may hold a separator or a new line.
    pub fn is_free_text(self) -> bool {
        use Column::*;
        matches!(self, Name | WorkDir | StdOut | StdErr | Text | Reason | NodesOrReason)
    }

    /// Whether this could be its value. It only has to tell a column from its neighbours.
    pub fn fits(self, text: &str, separator: &str) -> bool {
        use Column::*;
        let is_made_of = |others: &str| text.chars().all(|c| c.is_ascii_digit() || others.contains(c));
        let is_joined = text.contains(separator);
        match self {
            _ if values::is_missing(text) => !matches!(self, JobId | State),
            WorkDir => text.starts_with('/'),
            JobId | RawId => super::facts::JobId::parse(text).is_ok(),
            Submit | Start | End => super::times::is_time(text),
            Index | Uid | ElapsedRaw | LimitMinutes | CpuTimeRaw | EnergyRaw => is_made_of(""),
            Nodes | Cpus | ReqCpus | Tasks | MaxRss | MeanRss | ReqMem | MinMemory => is_made_of(".KMGTPcn-"),
            Elapsed | Suspended | Limit | CpuTime | TotalCpu | UserCpu | SystemCpu => {
                text.contains(':') && values::millis(text).is_some()
            }
            ExitCode => is_made_of(":") && text.matches(':').count() == 1 || is_made_of("") && separator != ":",
            State => text.starts_with(|c: char| c.is_ascii_alphabetic()) && (!is_joined || separator == " "),
            ReqTres | AllocTres | UsageTotal => values::is_tres(text) && (!is_joined || ",:/=".contains(separator)),
            NodeList => {
                !text.contains('=')
                    && (!is_joined || ",-".contains(separator))
                    && gridscope_schema::hostlist::expand(text).is_ok()
            }
            Partition | Dependency | AllocGres | TresPerNode | MemPerTres | Gres | GresUsed | Other => {
                !is_joined || ",:".contains(separator)
            }
            _ => self.is_free_text() || !is_joined,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub tool: Tool,
    /// Which of its file's tables it is in.
    pub table: u32,
    /// Whether its source keeps exit codes above 127, as `sacct`'s tables did not before 25.11.
    pub has_whole_exit_code: bool,
    /// How many of its values were placeholders, such as `NO_VAL`.
    pub placeholders: u8,
    values: [Option<String>; Column::COUNT],
}

impl Record {
    pub fn new(tool: Tool) -> Record {
        Record {
            tool,
            table: 0,
            has_whole_exit_code: tool == Tool::Controller,
            placeholders: 0,
            values: [const { None }; Column::COUNT],
        }
    }

    /// Of two columns with one meaning, the first that has a value counts.
    pub fn set(&mut self, column: Column, text: &str) {
        let text = if column == Column::Name { text } else { text.trim() };
        if !matches!(column, Column::Index | Column::Text | Column::Other) && self.get(column).is_none() {
            self.values[column as usize] = Some(text.into());
        }
    }

    pub fn replace(&mut self, column: Column, text: &str) {
        self.values[column as usize] = Some(text.into());
    }

    pub fn clear(&mut self, column: Column) {
        self.values[column as usize] = None;
    }

    /// Also where it says that there is no value.
    pub fn written(&self, column: Column) -> Option<&str> {
        self.values[column as usize].as_deref()
    }

    pub fn get(&self, column: Column) -> Option<&str> {
        let is_name = matches!(column, Column::Name | Column::User | Column::Account | Column::Partition);
        self.written(column)
            .filter(|text| if is_name { !matches!(*text, "" | "(null)") } else { !values::is_missing(text) })
    }

    pub fn id(&self) -> Option<&str> {
        self.get(Column::JobId).or(self.get(Column::RawId))
    }
}
