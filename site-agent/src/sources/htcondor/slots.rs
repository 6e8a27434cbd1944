//! A pool's slots: their capacity by site, and enough of their ads to match jobs against.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use classad::{Ad, Syntax};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Amounts, Capacity};
use gridscope_schema::document::digest;
use gridscope_schema::facts::Site;

use super::attributes::{Attributes, is_secret};
use super::facts::site;
use crate::sources::settings::HtcondorSettings;

/// Dynamic slots are left out: their partitionable slot's ad accounts for them.
pub const SLOT_QUERY: [&str; 3] = ["-long", "-constraint", "SlotType =!= \"Dynamic\""];

/// Each resource, with the attribute that gives a partitionable slot's size before anything is carved from it.
const SIZES: [(&str, &str); 4] =
    [("Cpus", "TotalSlotCpus"), ("Memory", "TotalSlotMemory"), ("Disk", "TotalSlotDisk"), ("GPUs", "TotalSlotGPUs")];
/// Past this much of different slot ads, idle jobs are not judged: a verdict from some of the slots could be wrong.
const MAX_SLOT_BYTES: usize = 64 << 20;

/// Attribute names in lower case.
pub type Names = BTreeSet<String>;

pub fn is_slot(ad: &Ad) -> bool {
    !ad.contains("JobStatus")
        && ad
            .text("MyType")
            .is_some_and(|name| name.eq_ignore_ascii_case(b"\"Machine\"") || name.eq_ignore_ascii_case(b"\"Slot\""))
}

/// `names`, and every name that their values in `ad` refer to, directly or not.
pub fn referenced<'a>(ad: &Ad, names: impl IntoIterator<Item = &'a str>) -> Names {
    let mut found = Names::new();
    let mut waiting: Vec<String> = names.into_iter().map(str::to_ascii_lowercase).collect();
    while let Some(name) = waiting.pop() {
        let is_number = ad.text(&name).is_none_or(|text| text.iter().all(u8::is_ascii_digit));
        if !is_number
            && !found.contains(&name)
            && let Some(Ok(expr)) = ad.expr(&name)
        {
            expr.visit_names(&mut |name| waiting.push(name.to_ascii_lowercase()));
        }
        found.insert(name);
    }
    found
}

/// The named attributes of `ad`, without secrets, and a digest of them.
pub fn project(ad: &Ad, names: &Names) -> (Ad, u64) {
    let mut part = Ad::new(ad.syntax());
    let mut written = String::new();
    for (name, text) in names.iter().filter_map(|name| Some((name, ad.text(name)?))) {
        // Pools do match on the proxy's VO and the like, and the result is only ever a count.
        if name.starts_with("x509") || !is_secret(name.as_bytes()) {
            _ = part.insert(name.as_bytes(), text);
            written.extend([name, "=", &String::from_utf8_lossy(text), "\n"]);
        }
    }
    (part, digest(&[&written]))
}

/// Slots that are alike in all that matching looks at.
pub struct SlotKind {
    pub count: u64,
    /// As it would be with nothing running.
    pub empty: Ad,
    /// As it is, if it is free to take a job.
    pub free: Option<Ad>,
}

pub struct Pool {
    pub at: UnixSeconds,
    pub capacity: Vec<Capacity>,
    /// `None` if there were too many to keep.
    pub kinds: Option<Vec<SlotKind>>,
    /// The names that jobs may look at in `kinds`. `None` is all.
    pub kept_names: Option<Names>,
    /// The names that the slots' policies look at.
    pub policy_names: Names,
}

pub struct PoolBuilder {
    wanted: Option<Names>,
    at: UnixSeconds,
    sites: BTreeMap<Option<Site>, (Capacity, BTreeSet<String>)>,
    seen: BTreeSet<u64>,
    kinds: HashMap<(u64, Option<u64>), SlotKind>,
    bytes: usize,
    policy_names: Names,
}

impl PoolBuilder {
    /// Keeps only what the slots' own policies and the `wanted` names need, or everything.
    pub fn new(wanted: Option<Names>) -> Self {
        PoolBuilder {
            wanted,
            at: 0,
            sites: BTreeMap::new(),
            seen: BTreeSet::new(),
            kinds: HashMap::new(),
            bytes: 0,
            policy_names: Names::new(),
        }
    }

    pub fn add(&mut self, ad: &Ad, settings: &HtcondorSettings) {
        let slot = Attributes::new(ad);
        // A dynamic slot is part of its partitionable one, and a backfill slot doubles another's cores.
        let is_dynamic = slot.is_true("DynamicSlot") || slot.text("SlotType").is_some_and(|kind| kind == "Dynamic");
        if is_dynamic || slot.text("Name").is_some_and(|name| !self.seen.insert(digest(&[&name]))) {
            return;
        }
        self.at = self.at.max(slot.date("LastHeardFrom").or_else(|| slot.date("MyCurrentTime")).unwrap_or(0));
        let is_partitionable = slot.is_true("PartitionableSlot");
        let state = slot.text("State").unwrap_or_default();
        if !slot.is_true("BackfillSlot") {
            self.count(&slot, is_partitionable, &state, settings);
        }
        if self.bytes <= MAX_SLOT_BYTES {
            self.keep(ad, is_partitionable, matches!(state.as_str(), "Unclaimed" | "Backfill"));
        }
    }

    fn count(&mut self, slot: &Attributes, is_partitionable: bool, state: &str, settings: &HtcondorSettings) {
        let site = site::of_slot(slot, settings);
        let (capacity, machines) = self
            .sites
            .entry(site.clone())
            .or_insert_with(|| (Capacity { site, ..Capacity::default() }, BTreeSet::new()));
        machines.extend(slot.text("Machine"));
        let add = |name: &str, whole: &str, scale, field: fn(&mut Amounts) -> &mut u64, capacity: &mut Capacity| {
            let left = slot.amount(name, scale).unwrap_or(0) as u64;
            let total =
                slot.amount(whole, scale).filter(|_| is_partitionable).map_or(left, |total| total as u64).max(left);
            let (claimed, unavailable) = match state {
                "Claimed" | "Preempting" | "Matched" if !is_partitionable => (total, 0),
                "Owner" | "Drained" => (total - left, left),
                _ => (total - left, 0),
            };
            for (amounts, more) in [
                (&mut capacity.total, total),
                (&mut capacity.claimed, claimed),
                (&mut capacity.unavailable, unavailable),
            ] {
                *field(amounts) = field(amounts).saturating_add(more);
            }
        };
        add("Cpus", "TotalSlotCpus", 1, |amounts| &mut amounts.cpus, capacity);
        add("GPUs", "TotalSlotGPUs", 1, |amounts| &mut amounts.gpus, capacity);
        add("Memory", "TotalSlotMemory", 1 << 20, |amounts| &mut amounts.memory_bytes, capacity);
    }

    fn keep(&mut self, ad: &Ad, is_partitionable: bool, is_free: bool) {
        let policy = referenced(ad, ["Requirements"]);
        let emptied = is_partitionable.then(|| emptied(ad));
        let part_of = |ad: &Ad| match &self.wanted {
            Some(wanted) => {
                let names = wanted.iter().chain(&policy).map(String::as_str).chain(SIZES.map(|(name, _)| name));
                project(ad, &referenced(ad, names))
            }
            None => {
                project(ad, &ad.iter().map(|(name, _)| String::from_utf8_lossy(name).to_ascii_lowercase()).collect())
            }
        };
        let (empty, empty_digest) = part_of(emptied.as_ref().unwrap_or(ad));
        let (free, free_digest) = is_free.then(|| part_of(ad)).unzip();
        let kind = self.kinds.entry((empty_digest, free_digest)).or_insert_with(|| {
            self.bytes += 2 * empty.written().map(|(name, value)| name.len() + value.len() + 32).sum::<usize>();
            SlotKind { count: 0, empty, free }
        });
        kind.count += 1;
        self.policy_names.extend(policy);
    }

    /// `None` if no slot was added.
    pub fn finish(self) -> Option<Pool> {
        (!self.kinds.is_empty()).then(|| self.finish_at(None))
    }

    /// `now` is for a live pool, which may have no slots at all.
    pub fn finish_at(self, now: Option<UnixSeconds>) -> Pool {
        let at = now.unwrap_or(self.at);
        let counted = |(capacity, machines): (Capacity, BTreeSet<_>)| Capacity {
            at,
            machines: machines.len() as u64,
            ..capacity
        };
        Pool {
            at,
            capacity: self.sites.into_values().map(counted).collect(),
            kinds: (self.bytes <= MAX_SLOT_BYTES).then(|| self.kinds.into_values().collect()),
            kept_names: self.wanted,
            policy_names: self.policy_names,
        }
    }
}

/// A partitionable slot's ad shows only what is still free. This is the ad that it would have with nothing running.
fn emptied(ad: &Ad) -> Ad {
    let mut empty = ad.clone();
    for (name, whole) in SIZES {
        if let Some(size) = ad.text(whole) {
            _ = empty.insert(name.as_bytes(), size);
        }
    }
    let is_gpu =
        |(name, value): &(&[u8], &[u8])| name.starts_with(b"GPUs_") && matches!(value.first(), Some(b'[' | b'{'));
    let gpus: Vec<_> = ad.iter().filter(is_gpu).map(|(name, _)| String::from_utf8_lossy(name)).collect();
    if !gpus.is_empty() {
        let list = format!("{{ {} }}", gpus.join(","));
        let list = if ad.syntax() == Syntax::Json { format!("\"/Expr({list})/\"") } else { list };
        _ = empty.insert(b"AvailableGPUs", list.as_bytes());
    }
    empty
}
