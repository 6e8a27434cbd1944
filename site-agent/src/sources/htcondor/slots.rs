//! Summarises a pool's slot ads: the capacity of each site, and enough of each ad to match jobs against.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use classad::{Ad, Syntax};
use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, ResourceAmounts};
use gridscope_schema::document::digest;
use gridscope_schema::facts::Site;

use super::attributes::Attributes;
use super::concurrency::PoolLimits;
use super::facts::identity::read_id;
use super::facts::site;
use super::projection::{Names, Projection, all_names, project, referenced_names};
use super::queue_order::Submitters;
use crate::sources::settings::HtcondorSettings;

/// The arguments for `condor_status`. Dynamic slots are left out, as their partitionable slot's ad accounts for them.
pub const SLOT_QUERY: [&str; 3] = ["-long", "-constraint", "SlotType =!= \"Dynamic\""];

/// The limit on the memory for distinct slot ads. Beyond it idle jobs are not matched at all, because a verdict that is
/// based on only some of the slots could be wrong.
const MAX_SLOT_BYTES: usize = 64 << 20;

/// The attributes that describe one resource of a slot.
struct ResourceAttributes {
    /// The slot's size. In a partitionable slot, this is only the part that is still free.
    size: &'static str,
    /// A partitionable slot's size before any dynamic slot is carved from it.
    total: &'static str,
}

const CPUS: ResourceAttributes = ResourceAttributes { size: "Cpus", total: "TotalSlotCpus" };
const MEMORY: ResourceAttributes = ResourceAttributes { size: "Memory", total: "TotalSlotMemory" };
const DISK: ResourceAttributes = ResourceAttributes { size: "Disk", total: "TotalSlotDisk" };
const GPUS: ResourceAttributes = ResourceAttributes { size: "GPUs", total: "TotalSlotGPUs" };
const RESOURCES: [ResourceAttributes; 4] = [CPUS, MEMORY, DISK, GPUS];

/// Returns whether an ad describes a slot.
pub fn is_slot(ad: &Ad) -> bool {
    let is_slot_type =
        |name: &[u8]| name.eq_ignore_ascii_case(b"\"Machine\"") || name.eq_ignore_ascii_case(b"\"Slot\"");
    !ad.contains("JobStatus") && ad.text("MyType").is_some_and(is_slot_type)
}

/// A group of slots that agree in every attribute that matching uses.
pub struct SlotClass {
    pub count: u64,
    /// The ad that the slots would have with no job running.
    pub empty: Ad,
    /// The slots' current ad, if they are free to take a job.
    pub free: Option<Ad>,
}

/// The digests of the two ads of a [`SlotClass`].
#[derive(PartialEq, Eq, Hash)]
struct SlotClassKey {
    empty: u64,
    free: Option<u64>,
}

/// A pool's slots at one time.
pub struct Pool {
    pub at: UnixSeconds,
    pub capacity: Vec<Capacity>,
    /// The slots to match against, or `None` if there were too many classes to keep.
    pub classes: Option<Vec<SlotClass>>,
    /// The slot attributes that were kept in `classes` for jobs to refer to. `None` means all attributes.
    pub kept_names: Option<Names>,
    /// The attributes that the slots' `Requirements` refer to.
    pub policy_names: Names,
    /// The pool's concurrency limits. They are read only from a live pool, and only if an idle job has a limit.
    pub limits: Option<PoolLimits>,
    /// The pool's submitters. They are read only from a live pool, and only if jobs are idle.
    pub submitters: Option<Submitters>,
}

/// The running totals of one site.
#[derive(Default)]
struct SiteTotals {
    capacity: Capacity,
    machines: BTreeSet<String>,
}

/// Builds a [`Pool`] from one slot ad at a time.
pub struct PoolBuilder {
    kept_names: Option<Names>,
    /// The latest timestamp in the ads.
    latest_timestamp: UnixSeconds,
    sites: BTreeMap<Option<Site>, SiteTotals>,
    /// The digests of the names of the slots added so far, to skip duplicates.
    name_digests: BTreeSet<u64>,
    classes: HashMap<SlotClassKey, SlotClass>,
    /// An estimate of the memory that `classes` takes.
    class_bytes: usize,
    policy_names: Names,
}

impl PoolBuilder {
    /// Creates a builder that keeps the attributes which `kept_names` and the slots' own `Requirements` need.
    ///
    /// With `None` it keeps all attributes.
    pub fn new(kept_names: Option<Names>) -> Self {
        PoolBuilder {
            kept_names,
            latest_timestamp: 0,
            sites: BTreeMap::new(),
            name_digests: BTreeSet::new(),
            classes: HashMap::new(),
            class_bytes: 0,
            policy_names: Names::new(),
        }
    }

    pub fn add(&mut self, ad: &Ad, settings: &HtcondorSettings) {
        let slot = Attributes::new(ad);
        // A dynamic slot is already counted in its partitionable slot.
        if slot.is_true("DynamicSlot") || slot.text("SlotType").is_some_and(|slot_type| slot_type == "Dynamic") {
            return;
        }
        if let Some(name) = read_id(&slot, "Name")
            && !self.name_digests.insert(digest(&[&name]))
        {
            return;
        }
        let timestamp = slot.date("LastHeardFrom").or_else(|| slot.date("MyCurrentTime"));
        self.latest_timestamp = self.latest_timestamp.max(timestamp.unwrap_or(0));

        let is_partitionable = slot.is_true("PartitionableSlot");
        let state = slot.text("State").unwrap_or_default();
        // A backfill slot offers the cores of another slot a second time.
        if !slot.is_true("BackfillSlot") {
            self.add_capacity(&slot, is_partitionable, &state, settings);
        }
        if self.class_bytes <= MAX_SLOT_BYTES {
            let is_free = matches!(state.as_str(), "Unclaimed" | "Backfill");
            self.add_to_class(ad, is_partitionable, is_free);
        }
    }

    fn add_capacity(&mut self, slot: &Attributes, is_partitionable: bool, state: &str, settings: &HtcondorSettings) {
        let SiteTotals { capacity, machines } = self.sites.entry(site::of_slot(slot, settings)).or_default();
        if let Some(machine) = read_id(slot, "Machine") {
            machines.insert(machine);
        }
        let cpus = ResourceUse::read(slot, &CPUS, 1, is_partitionable, state);
        let gpus = ResourceUse::read(slot, &GPUS, 1, is_partitionable, state);
        let memory = ResourceUse::read(slot, &MEMORY, 1 << 20, is_partitionable, state);
        add_amounts(&mut capacity.total, cpus.total, gpus.total, memory.total);
        add_amounts(&mut capacity.claimed, cpus.claimed, gpus.claimed, memory.claimed);
        add_amounts(&mut capacity.unavailable, cpus.unavailable, gpus.unavailable, memory.unavailable);
    }

    fn add_to_class(&mut self, ad: &Ad, is_partitionable: bool, is_free: bool) {
        let policy_names = referenced_names(ad, ["Requirements"]);
        let empty = if is_partitionable {
            self.project(&with_nothing_running(ad), &policy_names)
        } else {
            self.project(ad, &policy_names)
        };
        let free = is_free.then(|| self.project(ad, &policy_names));
        let key = SlotClassKey { empty: empty.digest, free: free.as_ref().map(|free| free.digest) };
        let class = self.classes.entry(key).or_insert_with(|| {
            let ad_bytes: usize = empty.ad.written().map(|(name, value)| name.len() + value.len() + 32).sum();
            self.class_bytes += 2 * ad_bytes;
            SlotClass { count: 0, empty: empty.ad, free: free.map(|free| free.ad) }
        });
        class.count += 1;
        self.policy_names.extend(policy_names);
    }

    /// Reduces a slot ad to the attributes that are kept.
    fn project(&self, ad: &Ad, policy_names: &Names) -> Projection {
        let Some(kept_names) = &self.kept_names else { return project(ad, &all_names(ad)) };
        let size_names = RESOURCES.map(|resource| resource.size);
        let names = kept_names.iter().chain(policy_names).map(String::as_str).chain(size_names);
        project(ad, &referenced_names(ad, names))
    }

    /// Returns the pool as of the latest timestamp in its ads, or `None` if no slot was added.
    pub fn finish(self) -> Option<Pool> {
        let at = self.latest_timestamp;
        (!self.classes.is_empty()).then(|| self.finish_at(at))
    }

    /// Returns the pool as of `at`. This is for a live pool, which may have no slots at all.
    pub fn finish_at(self, at: UnixSeconds) -> Pool {
        let mut capacity = Vec::new();
        for (site, totals) in self.sites {
            capacity.push(Capacity { site, at, machines: totals.machines.len() as u64, ..totals.capacity });
        }
        Pool {
            at,
            capacity,
            classes: (self.class_bytes <= MAX_SLOT_BYTES).then(|| self.classes.into_values().collect()),
            kept_names: self.kept_names,
            policy_names: self.policy_names,
            limits: None,
            submitters: None,
        }
    }
}

/// How much one slot has of one resource, and how much of that is not free.
struct ResourceUse {
    total: u64,
    claimed: u64,
    unavailable: u64,
}

impl ResourceUse {
    fn read(slot: &Attributes, resource: &ResourceAttributes, scale: i64, is_partitionable: bool, state: &str) -> Self {
        let size = slot.amount(resource.size, scale).unwrap_or(0) as u64;
        let total = match slot.amount(resource.total, scale) {
            Some(total) if is_partitionable => size.max(total as u64),
            _ => size,
        };
        let in_dynamic_slots = total - size;
        match state {
            "Claimed" | "Preempting" | "Matched" if !is_partitionable => {
                ResourceUse { total, claimed: total, unavailable: 0 }
            }
            "Owner" | "Drained" => ResourceUse { total, claimed: in_dynamic_slots, unavailable: size },
            _ => ResourceUse { total, claimed: in_dynamic_slots, unavailable: 0 },
        }
    }
}

fn add_amounts(sum: &mut ResourceAmounts, cpus: u64, gpus: u64, memory_bytes: u64) {
    sum.cpus = sum.cpus.saturating_add(cpus);
    sum.gpus = sum.gpus.saturating_add(gpus);
    sum.memory_bytes = sum.memory_bytes.saturating_add(memory_bytes);
}

/// Returns the ad that a partitionable slot would have with no job running. Its real ad shows only what is still free.
fn with_nothing_running(ad: &Ad) -> Ad {
    let mut empty = ad.clone();
    for resource in RESOURCES {
        if let Some(total) = ad.text(resource.total) {
            _ = empty.insert(resource.size.as_bytes(), total);
        }
    }
    // Each GPU has a nested ad, and `AvailableGPUs` lists the names of the free GPUs.
    let mut gpu_names = Vec::new();
    for (name, value) in ad.iter() {
        if name.starts_with(b"GPUs_") && matches!(value.first(), Some(b'[' | b'{')) {
            gpu_names.push(text::decode(name));
        }
    }
    if !gpu_names.is_empty() {
        let list = format!("{{ {} }}", gpu_names.join(","));
        let value = if ad.syntax() == Syntax::Json { format!("\"/Expr({list})/\"") } else { list };
        _ = empty.insert(b"AvailableGPUs", value.as_bytes());
    }
    empty
}
