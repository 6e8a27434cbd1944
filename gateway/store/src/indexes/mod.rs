//! The flat indexes that Grafana reads.
//!
//! A cluster's mappings, the gateway's search API and the manual are all generated from the tables of columns here. A
//! column may be added, but no column may be renamed or change its meaning.

pub mod hourly;
pub mod nodes;

use std::sync::{Arc, LazyLock};

use gridscope_schema::field::{Field, Row, Scalar, Table};
use gridscope_schema::metrics::{METRICS, Metric};
use gridscope_schema::{UnixSeconds, metrics};
use serde_json::{Map, Value, json};
use strum::{IntoStaticStr, VariantArray};

use self::ColumnType::{Boolean, Date, Double, Keyword, Long};
use self::ValueSource::{Amount, Key};
use crate::query::{Filter, Values};

/// The name of the column with each document's time.
pub const TIME_COLUMN: &str = "@timestamp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Index {
    Jobs,
    Attempts,
    Holds,
    Usage,
    Capacity,
    Nodes,
    Gpus,
}

/// A column's type in the mapping. The store itself holds only text and integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Keyword,
    /// Stored in seconds.
    Date,
    /// Stored as 1 if true, and absent if false.
    Boolean,
    Long,
    /// Stored as an integer, which is the value times this factor.
    Double(i64),
}

/// Where a column's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueSource {
    /// A field of a job's [`Row`].
    Row(Field),
    /// [`IntervalRow::start`].
    IntervalStart,
    /// The value at this position in [`IntervalRow::key`].
    Key(usize),
    /// The value at this position in [`IntervalRow::amounts`].
    Amount(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Column {
    pub name: &'static str,
    pub kind: ColumnType,
    pub source: ValueSource,
    /// The column's description in the manual.
    pub description: &'static str,
}

/// The values for one interval: an hour of usage or capacity, or five minutes of a node or GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IntervalRow {
    pub start: UnixSeconds,
    pub key: Arc<Values>,
    pub amounts: Box<[Option<i64>]>,
}

const fn row_column(name: &'static str, kind: ColumnType, field: Field, about: &'static str) -> Column {
    Column { name, kind, source: ValueSource::Row(field), description: about }
}

const fn interval_column(name: &'static str, kind: ColumnType, place: ValueSource, about: &'static str) -> Column {
    Column { name, kind, source: place, description: about }
}

const SECONDS_AS_HOURS: ColumnType = Double(3600);
const MILLIS_AS_HOURS: ColumnType = Double(3_600_000);
/// A mean of samples is stored in thousandths.
const MEAN_SCALE: i64 = 1000;
const MEAN: ColumnType = Double(MEAN_SCALE);

/// The number of columns at the end of [`ROW_COLUMNS`] that only the holds index has.
const HOLD_ONLY_COLUMNS: usize = 5;

/// The columns of the jobs, attempts and holds indexes.
#[rustfmt::skip]
pub static ROW_COLUMNS: &[Column] = &[
    row_column(TIME_COLUMN, Date, Field::Timestamp, "the attempt's last change, which is its end once it has ended; for a hold, its start or else the nearest known time"),
    row_column("task", Keyword, Field::Task, "the task's name"),
    row_column("task_id", Keyword, Field::TaskId, "tells tasks of one name apart"),
    row_column("job", Keyword, Field::Job, "the job's name within its task"),
    row_column("job_id", Keyword, Field::JobId, "names the job everywhere"),
    row_column("scheduler_id", Keyword, Field::SchedulerId, "the scheduler's own id, such as `12.0`"),
    row_column("retry", Long, Field::Retry, "from 0"),
    row_column("is_last", Boolean, Field::IsLast, "whether it is the job's last attempt"),
    row_column("state", Keyword, Field::State, "`pending`, `running`, `held`, `transferring`, `succeeded`, `failed`, `retrying`, `evicted`, `cancelled`, or `unknown` if it ended with no record of how"),
    row_column("succeeded", Long, Field::Succeeded, "1 if it succeeded, else 0"),
    row_column("failed", Long, Field::Failed, "1 if it failed, also with a retry due, else 0; a probe never counts"),
    row_column("role", Keyword, Field::Role, "`work`, `pilot`, or `probe` for a trial that CRAB expects to cut off"),
    row_column("origin", Keyword, Field::Origin, "who reported it"),
    row_column("scheduler", Keyword, Field::Scheduler, "the schedd, or the Slurm cluster"),
    row_column("user", Keyword, Field::User, "the account; one name at two origins may be two people"),
    row_column("group", Keyword, Field::Group, "the accounting group"),
    row_column("project", Keyword, Field::Project, "the project"),
    row_column("vo", Keyword, Field::Vo, "the virtual organization"),
    row_column("partition", Keyword, Field::Partition, "the batch system's queue"),
    row_column("qos", Keyword, Field::Qos, "Slurm's quality of service"),
    row_column("application", Keyword, Field::Application, "the application that was recognised, such as `GROMACS`"),
    row_column("site", Keyword, Field::Site, "where it ran; absent while it waits"),
    row_column("host", Keyword, Field::Host, "the machine, or a list such as `n[01-04]`; a search of `/es` for one machine also finds the lists that have it"),
    row_column("exit_code", Long, Field::ExitCode, "the application's full code where there is one"),
    row_column("signal", Long, Field::Signal, "the signal that ended it"),
    row_column("exit_meaning", Keyword, Field::ExitMeaning, "the exit code, the signal or Slurm's state in plain words, unless it succeeded"),
    row_column("slurm_reason", Keyword, Field::Keyword, "Slurm's word for why it waits, or for how it ended"),
    row_column("submitted_at", Date, Field::Submitted, "when it was submitted"),
    row_column("started_at", Date, Field::Started, "when it started"),
    row_column("ended_at", Date, Field::Ended, "when it ended"),
    row_column("wait_seconds", Long, Field::WaitSeconds, "how long it waited, once it has started"),
    row_column("wall_seconds", Long, Field::WallSeconds, "its time on machines, once it has ended"),
    row_column("cpu_seconds", Double(1000), Field::CpuMillis, "its CPU time"),
    row_column("core_hours", SECONDS_AS_HOURS, Field::CoreSeconds, "claimed cores times wall time, once it has ended"),
    row_column("cpu_efficiency_percent", Double(10), Field::EfficiencyPermille, "of this attempt alone; for a group, divide the sums of the next two"),
    row_column("rated_cpu_hours", MILLIS_AS_HOURS, Field::RatedCpuMillis, "the CPU time of an ended attempt that reports one"),
    row_column("rated_core_hours", MILLIS_AS_HOURS, Field::RatedCoreMillis, "the core-hours of such an attempt"),
    row_column("cpus", Long, Field::Cpus, "the cores that it claimed"),
    row_column("gpus", Long, Field::Gpus, "the GPUs that it claimed"),
    row_column("billing", Long, Field::Billing, "Slurm's billing units for its allocation"),
    row_column("memory_bytes", Long, Field::MemoryBytes, "its peak memory"),
    row_column("disk_bytes", Long, Field::DiskBytes, "its peak use of scratch space"),
    row_column("request_memory_bytes", Long, Field::RequestMemoryBytes, "the memory that it asked for"),
    row_column("request_disk_bytes", Long, Field::RequestDiskBytes, "the scratch space that it asked for"),
    row_column("request_wall_seconds", Long, Field::RequestWallSeconds, "the time that it asked for"),
    row_column("busy_cpus", MEAN, Field::BusyCpus, "from its footprint, as are the next eight: the mean of the cores that it kept busy on a node"),
    row_column("load", MEAN, Field::Load, "its nodes' mean load, if it had them to itself"),
    row_column("measured_memory_bytes", Long, Field::MeasuredMemoryBytes, "its peak memory on any node, without page cache"),
    row_column("gpu_used_percent", MEAN, Field::GpuUsed, "its GPUs' mean utilization"),
    row_column("gpu_sm_active_percent", MEAN, Field::GpuSmActive, "their mean SM activity"),
    row_column("gpu_memory_bytes", Long, Field::GpuMemoryBytes, "the peak memory of any of them"),
    row_column("flops_per_second", Double(1), Field::Flops, "the mean on a node"),
    row_column("memory_bandwidth_bytes_per_second", Long, Field::MemoryBandwidth, "the mean on a node"),
    row_column("energy_kwh", Double(3_600_000), Field::EnergyJoules, "of as much of its hardware as was measured"),
    row_column("is_implausible", Boolean, Field::IsImplausible, "whether one of its dates or figures cannot be right; the totals that rest on that value are then absent"),
    row_column("has_payloads", Boolean, Field::HasPayloads, "for filters of `/es` alone, and in no document: a pilot whose payloads are on record, and which counts of attempts leave out"),
    row_column("hold_code", Long, Field::HoldCode, "HTCondor's `HoldReasonCode`"),
    row_column("hold_subcode", Long, Field::HoldSubcode, "HTCondor's `HoldReasonSubCode`"),
    row_column("hold_reason", Keyword, Field::HoldReason, "the scheduler's words"),
    row_column("hold_meaning", Keyword, Field::HoldMeaning, "the cause in plain words"),
    row_column("is_active_hold", Boolean, Field::IsActiveHold, "whether the hold still lasts"),
];

/// The fields in the key of a usage row.
pub const USAGE_KEY: [Field; 8] =
    [Field::Origin, Field::Site, Field::User, Field::Group, Field::Project, Field::Vo, Field::Role, Field::State];

#[rustfmt::skip]
static USAGE_COLUMNS: &[Column] = &[
    interval_column(TIME_COLUMN, Date, ValueSource::IntervalStart, "the start of the hour"),
    interval_column("origin", Keyword, Key(0), "who reported the attempts"),
    interval_column("site", Keyword, Key(1), "where they ran"),
    interval_column("user", Keyword, Key(2), "their account"),
    interval_column("group", Keyword, Key(3), "their accounting group"),
    interval_column("project", Keyword, Key(4), "their project"),
    interval_column("vo", Keyword, Key(5), "their virtual organization"),
    interval_column("role", Keyword, Key(6), "`pilot`, `work` or `probe`; a pilot counts only in hours without payloads of its VO at its site, unless a search of `/es` asks for `role:pilot` alone"),
    interval_column("state", Keyword, Key(7), "what has become of them by now"),
    interval_column("claimed_cpus", SECONDS_AS_HOURS, Amount(0), "the mean over the hour; sum it in buckets of `1h` only"),
    interval_column("claimed_gpus", SECONDS_AS_HOURS, Amount(1), "likewise"),
    interval_column("core_hours", SECONDS_AS_HOURS, Amount(0), "claimed cores times time; sum it in any bucket"),
    interval_column("gpu_hours", SECONDS_AS_HOURS, Amount(1), "claimed GPUs times time"),
    interval_column("wasted_core_hours", SECONDS_AS_HOURS, Amount(2), "the part that failed, or was evicted, held or removed, less what checkpoints saved"),
    interval_column("rated_cpu_hours", MILLIS_AS_HOURS, Amount(3), "the CPU time of ended attempts that report one, spread evenly over their runs"),
    interval_column("rated_core_hours", SECONDS_AS_HOURS, Amount(4), "the core-hours of those attempts"),
];

#[rustfmt::skip]
static CAPACITY_COLUMNS: &[Column] = &[
    interval_column(TIME_COLUMN, Date, ValueSource::IntervalStart, "the start of the hour"),
    interval_column("site", Keyword, Key(0), "absent for glideins that name no site"),
    interval_column("machines", MEAN, Amount(0), "its machines"),
    interval_column("cpus", MEAN, Amount(1), "all their cores"),
    interval_column("gpus", MEAN, Amount(2), "all their GPUs"),
    interval_column("memory_bytes", MEAN, Amount(3), "all their memory"),
    interval_column("claimed_cpus", MEAN, Amount(4), "the cores that jobs had claimed"),
    interval_column("claimed_gpus", MEAN, Amount(5), "the GPUs that jobs had claimed"),
    interval_column("claimed_memory_bytes", MEAN, Amount(6), "the memory that jobs had claimed"),
    interval_column("unavailable_cpus", MEAN, Amount(7), "the cores that were draining, or kept for a machine's owner"),
    interval_column("unavailable_gpus", MEAN, Amount(8), "likewise"),
    interval_column("unavailable_memory_bytes", MEAN, Amount(9), "likewise"),
];

const NODE_METRICS: &[&str] = &[
    "cpu_used",
    "cpu_iowait",
    "load",
    "memory_used",
    "pressure_cpu",
    "pressure_memory",
    "pressure_io",
    "flops",
    "memory_bandwidth",
    "network_in",
    "network_out",
    "infiniband_in",
    "infiniband_out",
    "disk_read",
    "disk_write",
    "lustre_read",
    "lustre_write",
    "gpfs_read",
    "gpfs_write",
    "nfs_read",
    "nfs_write",
    "cpu_power",
    "memory_power",
    "node_power",
    "temperature",
];

static GPU_METRICS: LazyLock<Vec<&str>> =
    LazyLock::new(|| METRICS.iter().map(|metric| metric.name).filter(|name| name.starts_with("gpu_")).collect());

/// Returns the columns of the nodes or the GPUs index. A metric's column is named after the metric and its unit.
fn metric_columns(index: Index) -> Vec<Column> {
    let mut columns = vec![
        interval_column(TIME_COLUMN, Date, ValueSource::IntervalStart, "the start of the five minutes"),
        interval_column("origin", Keyword, Key(0), "who reported the readings"),
        interval_column("site", Keyword, Key(1), "the node's site"),
        interval_column("host", Keyword, Key(2), "the node, without its domain"),
    ];
    if index == Index::Gpus {
        columns.push(interval_column("gpu", Keyword, Key(3), "its number on the node, or else its UUID"));
    }
    for (position, metric) in index.metrics().iter().filter_map(|name| metrics::find(name)).enumerate() {
        let name = format!("{}{}", metric.name, unit_suffix(metric));
        columns.push(interval_column(name.leak(), MEAN, Amount(position), metric.description));
    }
    columns
}

fn unit_suffix(metric: &Metric) -> &'static str {
    match metric.unit {
        "%" => "_percent",
        "B" => "_bytes",
        "B/s" => "_bytes_per_second",
        "FLOP/s" => "_per_second",
        "W" => "_watts",
        "Hz" => "_hertz",
        "°C" => "_celsius",
        _ => "",
    }
}

static NODE_COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| metric_columns(Index::Nodes));
static GPU_COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| metric_columns(Index::Gpus));

impl Index {
    /// Returns the metrics that the nodes or GPUs index has columns for. The other indexes have none.
    pub fn metrics(self) -> &'static [&'static str] {
        match self {
            Index::Nodes => NODE_METRICS,
            Index::Gpus => &GPU_METRICS,
            _ => &[],
        }
    }

    /// Returns the part of the index's name that follows the prefix and a hyphen.
    pub fn suffix(self) -> &'static str {
        self.into()
    }

    pub fn columns(self) -> &'static [Column] {
        match self {
            Index::Jobs | Index::Attempts => &ROW_COLUMNS[..ROW_COLUMNS.len() - HOLD_ONLY_COLUMNS],
            Index::Holds => ROW_COLUMNS,
            Index::Usage => USAGE_COLUMNS,
            Index::Capacity => CAPACITY_COLUMNS,
            Index::Nodes => &NODE_COLUMNS,
            Index::Gpus => &GPU_COLUMNS,
        }
    }

    pub fn column(self, name: &str) -> Option<&'static Column> {
        self.columns().iter().find(|column| column.name == name)
    }

    /// Returns the filter for the store's rows that the index shows, or `None` if its documents are intervals.
    pub fn row_filter(self) -> Option<Filter> {
        match self {
            Index::Jobs => Some(Filter::in_table(Table::Attempts).and(Filter::flag(Field::IsLast))),
            Index::Attempts => Some(Filter::in_table(Table::Attempts)),
            Index::Holds => Some(Filter::in_table(Table::Holds)),
            Index::Usage | Index::Capacity | Index::Nodes | Index::Gpus => None,
        }
    }

    /// Returns the `properties` of the index's mapping.
    pub fn properties(self) -> Map<String, Value> {
        self.columns().iter().map(|column| (column.name.into(), json!({ "type": column.kind.name() }))).collect()
    }

    /// Returns one document of the index. Unknown values are left out.
    pub fn document(self, values: &impl ColumnValues) -> Map<String, Value> {
        let mut document = Map::new();
        for column in self.stored_columns() {
            if let Some(value) = column.kind.to_json(values.value(column.source)) {
                document.insert(column.name.into(), value);
            }
        }
        document
    }

    /// Returns the columns that a document can have, which leaves out the columns that exist only for filters.
    pub fn stored_columns(self) -> impl Iterator<Item = &'static Column> {
        self.columns().iter().filter(|column| column.source != ValueSource::Row(Field::HasPayloads))
    }
}

/// The values that a document is made from.
pub trait ColumnValues {
    /// Returns one column's stored value, or `None` if the value is unknown.
    fn value(&self, place: ValueSource) -> Option<Scalar<'_>>;
}

impl ColumnValues for Row {
    fn value(&self, place: ValueSource) -> Option<Scalar<'_>> {
        if let ValueSource::Row(field) = place { self.get(field) } else { None }
    }
}

impl ColumnValues for IntervalRow {
    fn value(&self, place: ValueSource) -> Option<Scalar<'_>> {
        match place {
            ValueSource::Row(_) => None,
            ValueSource::IntervalStart => Some(self.start.into()),
            ValueSource::Key(position) => self.key[position].as_ref()?.text().map(|text| Scalar::Text(text.into())),
            ValueSource::Amount(position) => self.amounts[position].map(Scalar::Number),
        }
    }
}

impl IntervalRow {
    /// Returns the document's id, which depends only on the row's start and key.
    pub fn id(&self) -> String {
        let key = json!(self.key).to_string();
        let key_hash = blake3::hash(key.as_bytes()).to_hex();
        format!("{}-{}", self.start, &key_hash[..24])
    }
}

impl ColumnType {
    /// Returns the type's name in a mapping.
    pub fn name(self) -> &'static str {
        match self {
            Keyword => "keyword",
            Date => "date",
            Boolean => "boolean",
            Long => "long",
            Double(_) => "double",
        }
    }

    /// Converts a stored value to its JSON form in a document.
    pub fn to_json(self, stored: Option<Scalar>) -> Option<Value> {
        Some(match self {
            Boolean => stored.is_some().into(),
            Date => format_date(stored?.number()?.checked_mul(1000)?)?.into(),
            Double(scale) => (stored?.number()? as f64 / scale as f64).into(),
            Keyword | Long => json!(stored?),
        })
    }
}

/// Formats a Unix time in milliseconds as a search cluster does. Returns `None` outside the years 1 to 9999.
pub fn format_date(millis: i64) -> Option<String> {
    const START_OF_YEAR_1_MILLIS: i64 = -62_135_596_800_000;
    if millis < START_OF_YEAR_1_MILLIS {
        return None;
    }
    Some(format!("{:.3}", jiff::Timestamp::from_millisecond(millis).ok()?))
}
