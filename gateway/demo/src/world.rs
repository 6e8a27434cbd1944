//! The fictional sites, their machines, and the accounts that use them.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use serde_json::{Value, json};

use crate::HISTORY_SECONDS;

pub const CORES_PER_NODE: u32 = 32;
pub const MIB_PER_CORE: u32 = 4096;
pub const MIB_PER_NODE: u32 = CORES_PER_NODE * MIB_PER_CORE;
const ACCOUNT_COUNT: usize = 200;
/// The shares of their computing power that the grid's sites pledge, used in rotation.
const PLEDGED_SHARES: [f64; 4] = [0.6, 0.7, 0.55, 0.85];

pub struct Site {
    pub name: &'static str,
    /// The number of nodes at scale 1.
    nodes: u32,
    pub gpus_per_node: u32,
    /// The HEPScore23 of one core.
    pub hs23_per_core: f64,
    /// The share of runs that fail because of the site on an ordinary day.
    pub failure_rate: f64,
}

const fn site(name: &'static str, nodes: u32, gpus_per_node: u32, hs23_per_core: f64, failure_rate: f64) -> Site {
    Site { name, nodes, gpus_per_node, hs23_per_core, failure_rate }
}

impl Site {
    fn node_count(&self, scale: f64) -> usize {
        (f64::from(self.nodes) * scale).ceil() as usize
    }
}

pub const SITES: [Site; 20] = [
    site("T1_Aurora", 16, 0, 15.5, 0.004),
    site("T1_Basalt", 13, 0, 14.0, 0.006),
    site("T2_Cobalt", 7, 0, 13.0, 0.01),
    site("T2_Delta", 6, 0, 12.0, 0.015),
    site("T2_Ember", 5, 0, 16.5, 0.008),
    site("T2_Fjord", 8, 0, 14.5, 0.01),
    site("T2_Garnet", 5, 0, 11.0, 0.03),
    site("T2_Harbor", 6, 0, 13.5, 0.006),
    site("T2_Indigo", 4, 0, 15.0, 0.012),
    site("T2_Juniper", 6, 0, 12.5, 0.02),
    site("T2_Krypton", 4, 0, 10.5, 0.05),
    site("T2_Lagoon", 5, 0, 14.0, 0.008),
    site("T2_Meadow", 4, 0, 13.0, 0.015),
    site("T2_Nectar", 5, 0, 17.0, 0.005),
    site("T2_Onyx", 4, 0, 12.0, 0.025),
    site("T2_Prairie", 5, 0, 13.5, 0.01),
    site("HPC_Quasar", 12, 4, 19.0, 0.004),
    site("HPC_Ridge", 8, 2, 17.5, 0.008),
    site("T3_Umber", 3, 0, 11.5, 0.01),
    site("T3_Willow", 1, 0, 10.0, 0.01),
];

/// A schedd with its agent.
pub struct Origin {
    pub name: &'static str,
    /// The indexes in [`SITES`] of the sites that run the origin's jobs.
    pub sites: Range<usize>,
    /// The numbers of the accounts that submit at the origin.
    pub accounts: Range<usize>,
    /// The mean rate of submissions at scale 1.
    pub tasks_per_day: f64,
    pub median_task_size: f64,
}

pub const ORIGINS: [Origin; 6] = [
    Origin { name: "grid-east", sites: 0..16, accounts: 0..75, tasks_per_day: 33.0, median_task_size: 62.0 },
    Origin { name: "grid-west", sites: 0..16, accounts: 75..145, tasks_per_day: 31.0, median_task_size: 62.0 },
    Origin { name: "HPC_Quasar", sites: 16..17, accounts: 145..170, tasks_per_day: 19.0, median_task_size: 12.0 },
    Origin { name: "HPC_Ridge", sites: 17..18, accounts: 170..188, tasks_per_day: 12.0, median_task_size: 12.0 },
    Origin { name: "T3_Umber", sites: 18..19, accounts: 188..198, tasks_per_day: 7.0, median_task_size: 14.0 },
    Origin {
        name: "T3_Willow",
        sites: 19..20,
        accounts: 198..ACCOUNT_COUNT,
        tasks_per_day: 0.25,
        median_task_size: 3.0,
    },
];

impl Origin {
    pub fn uses(&self, site: usize) -> bool {
        self.sites.contains(&site)
    }

    pub fn is_grid(&self) -> bool {
        self.sites.len() > 1
    }
}

/// Returns the DNS domain of a site or an origin.
fn domain(name: &str) -> String {
    let without_tier = name.rsplit('_').next().unwrap_or(name);
    format!("{}.example.org", without_tier.to_lowercase())
}

pub fn scheduler_name(origin: usize) -> String {
    format!("submit.{}", domain(ORIGINS[origin].name))
}

/// Returns the name of the account with this number. The first few accounts own the stories' tasks.
pub fn account_name(number: usize) -> String {
    const STORY_ACCOUNTS: [&str; 4] = ["alice", "bob", "carol", "dave"];
    const BIRDS: [&str; 14] = [
        "avocet", "bittern", "curlew", "dunlin", "egret", "finch", "grebe", "heron", "ibis", "kestrel", "linnet",
        "merlin", "oriole", "plover",
    ];
    match STORY_ACCOUNTS.get(number) {
        Some(name) => (*name).into(),
        None => format!("{}{}", BIRDS[number % BIRDS.len()], number / BIRDS.len() + 1),
    }
}

#[derive(Clone)]
pub struct Node {
    /// The index of the node's site in [`SITES`].
    pub site: usize,
    /// The node's number within its site, from 0.
    pub number: usize,
    pub free_cores: u32,
    pub free_gpus: u32,
}

impl Node {
    pub fn name(&self) -> String {
        format!("wn{:03}.{}", self.number + 1, domain(SITES[self.site].name))
    }
}

/// Returns the idle nodes of all sites, sorted by site.
pub fn nodes(scale: f64) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (site_index, site) in SITES.iter().enumerate() {
        for number in 0..site.node_count(scale) {
            nodes.push(Node { site: site_index, number, free_cores: CORES_PER_NODE, free_gpus: site.gpus_per_node });
        }
    }
    nodes
}

/// Returns the arguments of the `describeSite` mutation for each site.
pub fn site_descriptions(scale: f64, anchor: UnixSeconds) -> impl Iterator<Item = Value> {
    (0..SITES.len()).map(move |site_index| site_description(site_index, scale, anchor))
}

fn site_description(site_index: usize, scale: f64, anchor: UnixSeconds) -> Value {
    let site = &SITES[site_index];
    let links = ["Tickets", "Storage", "Quotas"].map(|label| {
        let url = format!("https://{}/{}", domain(site.name), label.to_lowercase());
        json!({ "label": label, "url": url })
    });
    let mut pledges = Vec::new();
    if !site.name.starts_with("T3") {
        let total_hs23 = site.node_count(scale) as f64 * f64::from(CORES_PER_NODE) * site.hs23_per_core;
        let pledged_share = PLEDGED_SHARES[site_index % PLEDGED_SHARES.len()];
        let rounded_hs23 = (total_hs23 * pledged_share / 10.0).round() * 10.0;
        let is_grid_site = ORIGINS[0].uses(site_index);
        pledges.push(json!({
            "since": anchor - HISTORY_SECONDS,
            "hs23PerCore": site.hs23_per_core,
            "pledgedHs23": is_grid_site.then_some(rounded_hs23),
        }));
    }
    json!({ "site": site.name, "links": links, "pledges": pledges })
}
