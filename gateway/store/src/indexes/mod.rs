//! The flat indexes that Grafana reads. A cluster's mappings, the gateway's search API and the manual all come from
//! these tables. A column may be added, but none is renamed or changes its meaning.

pub mod hourly;
pub mod nodes;

use std::sync::{Arc, LazyLock};

use gridscope_schema::field::{Field, Row, Scalar, Table};
use gridscope_schema::metrics::{METRICS, Metric};
use gridscope_schema::{UnixSeconds, metrics};
use serde_json::{Map, Value, json};
use strum::{IntoStaticStr, VariantArray};

use crate::query::{Filter, Values};

pub const TIME: &str = "@timestamp";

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Keyword,
    /// Stored in seconds.
    Date,
    /// Stored as 1, or not at all.
    Boolean,
    Long,
    /// Stored as a whole number, of which this many make one.
    Double(i64),
}

/// Where a column's value lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Row(Field),
    /// The rest are parts of an [`HourRow`].
    Hour,
    Key(usize),
    Amount(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Column {
    pub name: &'static str,
    pub kind: Type,
    pub place: Place,
    pub about: &'static str,
}

/// A document of an index that has no attempts: an hour, or five minutes of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HourRow {
    pub start: UnixSeconds,
    pub key: Arc<Values>,
    pub amounts: Box<[Option<i64>]>,
}

const fn of_row(name: &'static str, kind: Type, field: Field, about: &'static str) -> Column {
    Column { name, kind, place: Place::Row(field), about }
}

const fn of_hour(name: &'static str, kind: Type, place: Place, about: &'static str) -> Column {
    Column { name, kind, place, about }
}

use Place::{Amount, Key};
use Type::{Boolean, Date, Double, Keyword, Long};

const SECONDS_AS_HOURS: Type = Double(3600);
const MILLIS_AS_HOURS: Type = Double(3_600_000);
/// A mean of readings is kept in thousandths.
pub const MEAN_PARTS: i64 = 1000;
const MEAN: Type = Double(MEAN_PARTS);

/// How many of [`ROW_COLUMNS`], at their end, only a hold has.
const OF_HOLDS_ALONE: usize = 5;

#[rustfmt::skip]
pub static ROW_COLUMNS: &[Column] = &[
    of_row(TIME, Date, Field::Timestamp, "the attempt's last change, which is its end once it has ended; for a hold, its start or else the nearest known time"),
    of_row("task", Keyword, Field::Task, "the task's name"),
    of_row("task_id", Keyword, Field::TaskId, "tells tasks of one name apart"),
    of_row("job", Keyword, Field::Job, "the job's name within its task"),
    of_row("job_id", Keyword, Field::JobId, "names the job everywhere"),
    of_row("scheduler_id", Keyword, Field::SchedulerId, "the scheduler's own id, such as `12.0`"),
    of_row("retry", Long, Field::Retry, "from 0"),
    of_row("is_last", Boolean, Field::IsLast, "whether it is the job's last attempt"),
    of_row("state", Keyword, Field::State, "`pending`, `running`, `held`, `transferring`, `succeeded`, `failed`, `retrying`, `evicted`, `cancelled`, or `unknown` if it ended with no record of how"),
    of_row("succeeded", Long, Field::Succeeded, "1 if it succeeded, else 0"),
    of_row("failed", Long, Field::Failed, "1 if it failed, also with a retry due, else 0; a probe never counts"),
    of_row("role", Keyword, Field::Role, "`work`, `pilot`, or `probe` for a trial that CRAB expects to cut off"),
    of_row("origin", Keyword, Field::Origin, "who reported it"),
    of_row("scheduler", Keyword, Field::Scheduler, "the schedd, or the Slurm cluster"),
    of_row("user", Keyword, Field::User, "the account; one name at two origins may be two people"),
    of_row("group", Keyword, Field::Group, "the accounting group"),
    of_row("project", Keyword, Field::Project, "the project"),
    of_row("vo", Keyword, Field::Vo, "the virtual organization"),
    of_row("partition", Keyword, Field::Partition, "the batch system's queue"),
    of_row("site", Keyword, Field::Site, "where it ran; absent while it waits"),
    of_row("host", Keyword, Field::Host, "the machine, or a list such as `n[01-04]`; a search of `/es` for one machine also finds the lists that have it"),
    of_row("exit_code", Long, Field::ExitCode, "the application's full code where there is one"),
    of_row("signal", Long, Field::Signal, "the signal that ended it"),
    of_row("exit_meaning", Keyword, Field::ExitMeaning, "the exit code, the signal or Slurm's state in plain words, unless it succeeded"),
    of_row("slurm_reason", Keyword, Field::Keyword, "Slurm's word for why it waits, or for how it ended"),
    of_row("submitted_at", Date, Field::Submitted, "when it was submitted"),
    of_row("started_at", Date, Field::Started, "when it started"),
    of_row("ended_at", Date, Field::Ended, "when it ended"),
    of_row("wait_seconds", Long, Field::WaitSeconds, "how long it waited, once it has started"),
    of_row("wall_seconds", Long, Field::WallSeconds, "its time on machines, once it has ended"),
    of_row("cpu_seconds", Double(1000), Field::CpuMillis, "its CPU time"),
    of_row("core_hours", SECONDS_AS_HOURS, Field::CoreSeconds, "claimed cores times wall time, once it has ended"),
    of_row("cpu_efficiency_percent", Double(10), Field::EfficiencyPermille, "of this attempt alone; for a group, divide the sums of the next two"),
    of_row("rated_cpu_hours", MILLIS_AS_HOURS, Field::RatedCpuMillis, "the CPU time of an ended attempt that reports one"),
    of_row("rated_core_hours", MILLIS_AS_HOURS, Field::RatedCoreMillis, "the core-hours of such an attempt"),
    of_row("cpus", Long, Field::Cpus, "the cores that it claimed"),
    of_row("gpus", Long, Field::Gpus, "the GPUs that it claimed"),
    of_row("memory_bytes", Long, Field::MemoryBytes, "its peak memory"),
    of_row("disk_bytes", Long, Field::DiskBytes, "its peak use of scratch space"),
    of_row("request_memory_bytes", Long, Field::RequestMemoryBytes, "the memory that it asked for"),
    of_row("request_disk_bytes", Long, Field::RequestDiskBytes, "the scratch space that it asked for"),
    of_row("request_wall_seconds", Long, Field::RequestWallSeconds, "the time that it asked for"),
    of_row("busy_cpus", MEAN, Field::BusyCpus, "from its footprint, as are the next eight: the mean of the cores that it kept busy on a node"),
    of_row("load", MEAN, Field::Load, "its nodes' mean load, if it had them to itself"),
    of_row("measured_memory_bytes", Long, Field::MeasuredMemoryBytes, "its peak memory on any node, without page cache"),
    of_row("gpu_used_percent", MEAN, Field::GpuUsed, "its GPUs' mean utilization"),
    of_row("gpu_sm_active_percent", MEAN, Field::GpuSmActive, "their mean SM activity"),
    of_row("gpu_memory_bytes", Long, Field::GpuMemoryBytes, "the peak memory of any of them"),
    of_row("flops_per_second", Double(1), Field::Flops, "the mean on a node"),
    of_row("memory_bandwidth_bytes_per_second", Long, Field::MemoryBandwidth, "the mean on a node"),
    of_row("energy_kwh", Double(3_600_000), Field::EnergyJoules, "of as much of its hardware as was measured"),
    of_row("is_implausible", Boolean, Field::IsImplausible, "whether one of its dates or figures cannot be right; the totals that rest on that value are then absent"),
    of_row("has_payloads", Boolean, Field::HasPayloads, "for filters of `/es` alone, and in no document: a pilot whose payloads are on record, and which counts of attempts leave out"),
    of_row("hold_code", Long, Field::HoldCode, "HTCondor's `HoldReasonCode`"),
    of_row("hold_subcode", Long, Field::HoldSubcode, "HTCondor's `HoldReasonSubCode`"),
    of_row("hold_reason", Keyword, Field::HoldReason, "the scheduler's words"),
    of_row("hold_meaning", Keyword, Field::HoldMeaning, "the cause in plain words"),
    of_row("is_active_hold", Boolean, Field::IsActiveHold, "whether the hold still lasts"),
];

/// What the key of a usage row is made of.
pub const USAGE_KEY: [Field; 8] =
    [Field::Origin, Field::Site, Field::User, Field::Group, Field::Project, Field::Vo, Field::Role, Field::State];

#[rustfmt::skip]
static USAGE_COLUMNS: &[Column] = &[
    of_hour(TIME, Date, Place::Hour, "the start of the hour"),
    of_hour("origin", Keyword, Key(0), "who reported the attempts"),
    of_hour("site", Keyword, Key(1), "where they ran"),
    of_hour("user", Keyword, Key(2), "their account"),
    of_hour("group", Keyword, Key(3), "their accounting group"),
    of_hour("project", Keyword, Key(4), "their project"),
    of_hour("vo", Keyword, Key(5), "their virtual organization"),
    of_hour("role", Keyword, Key(6), "`pilot`, `work` or `probe`; a pilot counts only in hours without payloads of its VO at its site, unless a search of `/es` asks for `role:pilot` alone"),
    of_hour("state", Keyword, Key(7), "what has become of them by now"),
    of_hour("claimed_cpus", SECONDS_AS_HOURS, Amount(0), "the mean over the hour; sum it in buckets of `1h` only"),
    of_hour("claimed_gpus", SECONDS_AS_HOURS, Amount(1), "likewise"),
    of_hour("core_hours", SECONDS_AS_HOURS, Amount(0), "claimed cores times time; sum it in any bucket"),
    of_hour("gpu_hours", SECONDS_AS_HOURS, Amount(1), "claimed GPUs times time"),
    of_hour("wasted_core_hours", SECONDS_AS_HOURS, Amount(2), "the part that failed, or was evicted, held or removed, less what checkpoints saved"),
    of_hour("rated_cpu_hours", MILLIS_AS_HOURS, Amount(3), "the CPU time of ended attempts that report one, spread evenly over their runs"),
    of_hour("rated_core_hours", SECONDS_AS_HOURS, Amount(4), "the core-hours of those attempts"),
];

#[rustfmt::skip]
static CAPACITY_COLUMNS: &[Column] = &[
    of_hour(TIME, Date, Place::Hour, "the start of the hour"),
    of_hour("site", Keyword, Key(0), "absent for glideins that name no site"),
    of_hour("machines", MEAN, Amount(0), "its machines"),
    of_hour("cpus", MEAN, Amount(1), "all their cores"),
    of_hour("gpus", MEAN, Amount(2), "all their GPUs"),
    of_hour("memory_bytes", MEAN, Amount(3), "all their memory"),
    of_hour("claimed_cpus", MEAN, Amount(4), "the cores that jobs had claimed"),
    of_hour("claimed_gpus", MEAN, Amount(5), "the GPUs that jobs had claimed"),
    of_hour("claimed_memory_bytes", MEAN, Amount(6), "the memory that jobs had claimed"),
    of_hour("unavailable_cpus", MEAN, Amount(7), "the cores that were draining, or kept for a machine's owner"),
    of_hour("unavailable_gpus", MEAN, Amount(8), "likewise"),
    of_hour("unavailable_memory_bytes", MEAN, Amount(9), "likewise"),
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

/// A metric's column has its unit after its name.
fn measured_columns(index: Index) -> Vec<Column> {
    let keys = [
        of_hour(TIME, Date, Place::Hour, "the start of the five minutes"),
        of_hour("origin", Keyword, Key(0), "who reported the readings"),
        of_hour("site", Keyword, Key(1), "the node's site"),
        of_hour("host", Keyword, Key(2), "the node, without its domain"),
    ];
    let gpu =
        (index == Index::Gpus).then_some(of_hour("gpu", Keyword, Key(3), "its number on the node, or else its UUID"));
    let column = |(place, metric): (usize, &Metric)| {
        let unit = match metric.unit {
            "%" => "_percent",
            "B" => "_bytes",
            "B/s" => "_bytes_per_second",
            "FLOP/s" => "_per_second",
            "W" => "_watts",
            "Hz" => "_hertz",
            "°C" => "_celsius",
            _ => "",
        };
        of_hour(format!("{}{unit}", metric.name).leak(), MEAN, Amount(place), metric.about)
    };
    let measured = index.metrics().iter().filter_map(|name| metrics::find(name)).enumerate().map(column);
    keys.into_iter().chain(gpu).chain(measured).collect()
}

static NODE_COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| measured_columns(Index::Nodes));
static GPU_COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| measured_columns(Index::Gpus));

impl Index {
    /// The metrics in its columns, if it holds readings of nodes.
    pub fn metrics(self) -> &'static [&'static str] {
        match self {
            Index::Nodes => NODE_METRICS,
            Index::Gpus => &GPU_METRICS,
            _ => &[],
        }
    }

    /// Its name after the prefix and a hyphen.
    pub fn suffix(self) -> &'static str {
        self.into()
    }

    pub fn columns(self) -> &'static [Column] {
        match self {
            Index::Jobs | Index::Attempts => &ROW_COLUMNS[..ROW_COLUMNS.len() - OF_HOLDS_ALONE],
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

    /// The rows of a store that it shows. `None` where its documents are hours.
    pub fn rows(self) -> Option<Filter> {
        match self {
            Index::Jobs => Some(Filter::in_table(Table::Attempts).and(Filter::flag(Field::IsLast))),
            Index::Attempts => Some(Filter::in_table(Table::Attempts)),
            Index::Holds => Some(Filter::in_table(Table::Holds)),
            Index::Usage | Index::Capacity | Index::Nodes | Index::Gpus => None,
        }
    }

    /// The `properties` of its mapping.
    pub fn properties(self) -> Map<String, Value> {
        self.columns().iter().map(|column| (column.name.into(), json!({ "type": column.kind.name() }))).collect()
    }

    /// One of its documents. What is unknown is left out.
    pub fn document(self, record: &impl Record) -> Map<String, Value> {
        let member = |column: &Column| Some((column.name.into(), column.kind.show(record.at(column.place))?));
        self.stored_columns().filter_map(member).collect()
    }

    /// Without those that only a filter can name.
    pub fn stored_columns(self) -> impl Iterator<Item = &'static Column> {
        self.columns().iter().filter(|column| column.place != Place::Row(Field::HasPayloads))
    }
}

/// What a document is made from.
pub trait Record {
    fn at(&self, place: Place) -> Option<Scalar<'_>>;
}

impl Record for Row {
    fn at(&self, place: Place) -> Option<Scalar<'_>> {
        if let Place::Row(field) = place { self.get(field) } else { None }
    }
}

impl Record for HourRow {
    fn at(&self, place: Place) -> Option<Scalar<'_>> {
        match place {
            Place::Row(_) => None,
            Place::Hour => Some(self.start.into()),
            Place::Key(part) => self.key[part].as_ref()?.text().map(|text| Scalar::Text(text.into())),
            Place::Amount(part) => self.amounts[part].map(Scalar::Number),
        }
    }
}

impl HourRow {
    pub fn id(&self) -> String {
        let key = json!(self.key).to_string();
        format!("{}-{}", self.start, &blake3::hash(key.as_bytes()).to_hex()[..24])
    }
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Keyword => "keyword",
            Date => "date",
            Boolean => "boolean",
            Long => "long",
            Double(_) => "double",
        }
    }

    /// A stored value as a document has it.
    pub fn show(self, stored: Option<Scalar>) -> Option<Value> {
        Some(match (self, stored) {
            (Boolean, flag) => flag.is_some().into(),
            (Date, seconds) => date(seconds?.number()?.checked_mul(1000)?)?.into(),
            (Double(parts), number) => (number?.number()? as f64 / parts as f64).into(),
            (Keyword | Long, value) => json!(value?),
        })
    }
}

/// As a search cluster writes a time. `None` outside the years 1 to 9999.
pub fn date(millis: i64) -> Option<String> {
    const YEAR_1: i64 = -62_135_596_800_000;
    Some(format!("{:.3}", jiff::Timestamp::from_millisecond(millis).ok().filter(|_| millis >= YEAR_1)?))
}
