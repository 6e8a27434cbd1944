//! A simulated grid with planted causes, as job ads. It shares no code with the demo or with the verdicts.

use std::ops::Range;

use fastrand::Rng;

use crate::support::Ad;
use crate::support::ad::T;

const HOUR: i64 = 3600;
const SITES: usize = 8;
const PEOPLE: usize = 30;
const TASKS: usize = 110;

/// One attempt that failed or was held.
pub struct Trouble {
    pub job: String,
    pub code: i64,
    pub site: String,
    pub host: String,
    /// A blame, or `chance`.
    pub cause: &'static str,
}

pub struct Task {
    pub name: String,
    /// It has a bug, and ran at one site only.
    pub is_lone_bug: bool,
    pub troubles: Vec<Trouble>,
}

/// A site, or one of its machines, that fails a share of its jobs for a time.
struct Fault {
    site: usize,
    host: Option<usize>,
    time: Range<i64>,
    share: f64,
    /// For a CRAB job, and for another.
    codes: [i64; 2],
}

pub struct Grid {
    random: Rng,
    hosts: Vec<usize>,
    faults: Vec<Fault>,
    pub ads: Vec<Ad>,
    pub tasks: Vec<Task>,
}

#[derive(Clone)]
struct Plan {
    user: String,
    is_crab: bool,
    sites: Vec<usize>,
    time: Range<i64>,
    jobs: usize,
    retries: u32,
    /// Each a share of the runs, or of the jobs, with its code.
    bug: (f64, i64),
    bad_inputs: (f64, i64),
    too_large: f64,
}

pub fn site_name(site: usize) -> String {
    format!("T2_XX_{}", char::from(b'A' + site as u8))
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Grid {
    /// Two days, with two outages and three broken machines.
    pub fn new(seed: u64) -> Grid {
        let mut random = Rng::with_seed(seed);
        let hosts = Vec::from_iter((0..SITES).map(|_| one_of(&mut random, &[4, 8, 20, 60])));
        let fault = |number: usize| {
            let (site, start, is_node) = (random.usize(..SITES), random.i64(4 * HOUR..38 * HOUR), number >= 2);
            let codes: &[[i64; 2]] = if is_node {
                &[[10034, 127], [8001, 1], [50513, 126]]
            } else {
                &[[60311, 1], [8021, 1], [8028, 2], [10034, 127]]
            };
            Fault {
                site,
                host: is_node.then(|| random.usize(..hosts[site])),
                time: start
                    ..start + if is_node { random.i64(4 * HOUR..20 * HOUR) } else { random.i64(2 * HOUR..12 * HOUR) },
                share: if is_node { 1.0 } else { one_of(&mut random, &[0.6, 0.9, 1.0]) },
                codes: one_of(&mut random, codes),
            }
        };
        let faults = (0..5).map(fault).collect();
        let mut grid = Grid { random, hosts, faults, ads: Vec::new(), tasks: Vec::new() };
        for number in 0..TASKS {
            let plan = grid.plan();
            let plan = match number {
                // One person's broken task fills a site.
                0 => Plan {
                    sites: plan.sites[..1].into(),
                    jobs: 800,
                    time: 0..46 * HOUR,
                    bug: (1.0, plan.bug.1),
                    ..plan
                },
                1 => Plan {
                    is_crab: true,
                    jobs: 40,
                    retries: 50,
                    bad_inputs: (0.03, 8021),
                    bug: (0.0, 1),
                    too_large: 0.0,
                    ..plan
                },
                _ => plan,
            };
            grid.run(number, &plan);
        }
        grid
    }

    fn plan(&mut self) -> Plan {
        let random = &mut self.random;
        let (is_crab, start, count) = (random.f64() < 0.6, random.i64(0..40 * HOUR), one_of(random, &[1, 2, 4, 6, 8]));
        let mut sites = Vec::from_iter(0..SITES);
        random.shuffle(&mut sites);
        sites.truncate(count);
        let mut sometimes =
            |chance: f64, shares: &[f64]| if random.f64() < chance { one_of(random, shares) } else { 0.0 };
        let (bug, bad_inputs, too_large) = (
            sometimes(0.2, &[0.15, 0.3, 0.6, 1.0, 1.0]),
            sometimes(0.1, &[0.05, 0.2, 1.0]),
            sometimes(0.1, &[0.1, 0.5]),
        );
        Plan {
            user: format!("user{}", random.usize(..PEOPLE)),
            is_crab,
            sites,
            time: start..start + random.i64(HOUR..10 * HOUR),
            jobs: one_of(random, &[8, 20, 40, 80, 150, 300]),
            retries: if is_crab { 2 } else { 0 },
            bug: (bug, one_of(random, if is_crab { &[8001, 8002, 8006, 50115] } else { &[1, 1, 2, 139] })),
            bad_inputs: (bad_inputs, if is_crab { one_of(random, &[8020, 8021]) } else { 13 }),
            too_large,
        }
    }

    fn run(&mut self, number: usize, plan: &Plan) {
        let (name, mut troubles) = (format!("260528_{number:06}:{}_crab_task", plan.user), Vec::new());
        for job in 1..=plan.jobs {
            let random = &mut self.random;
            let (mut at, is_unreadable, is_large) =
                (random.i64(plan.time.clone()), random.f64() < plan.bad_inputs.0, random.f64() < plan.too_large);
            for retry in 0..=plan.retries {
                let (site, usual) = (one_of(random, &plan.sites), random.i64(600..4000));
                let is_now = |fault: &&Fault| {
                    fault.site == site && fault.time.contains(&(at + if fault.host.is_some() { 0 } else { usual }))
                };
                // A broken machine is always free.
                let hole =
                    self.faults.iter().filter(is_now).find_map(|fault| fault.host).filter(|_| random.f64() < 0.3);
                let host = hole.unwrap_or_else(|| random.usize(..self.hosts[site]));
                let mut hits = self.faults.iter().rev().filter(is_now).filter(|it| it.host.is_none_or(|it| it == host));
                let fault = hits
                    .find(|fault| random.f64() < fault.share)
                    .map(|it| (it.host.is_some(), it.codes[usize::from(!plan.is_crab)]));
                let (cause, code, seconds) = match fault {
                    _ if is_unreadable && !plan.is_crab => ("input", 13, 5),
                    Some((true, code)) => ("node", code, 20),
                    _ if is_unreadable => ("input", plan.bad_inputs.1, usual / 3),
                    _ if random.f64() < plan.bug.0 => ("code", plan.bug.1, usual / 2),
                    _ if is_large => ("request", if plan.is_crab { 50660 } else { 34 }, usual / 2),
                    Some((false, code)) => ("site", code, usual),
                    None if random.f64() < 0.02 => (
                        "chance",
                        one_of(random, if plan.is_crab { &[8001, 8021, 8028, 60307] } else { &[1, 137] }),
                        usual,
                    ),
                    None => ("", 0, usual),
                };
                let (cluster, site, is_held) =
                    (self.ads.len() as u32 + 1, site_name(site), !plan.is_crab && matches!(code, 13 | 34));
                let (host, is_last) = (
                    format!("wn{host}.{}.example.org", site[6..].to_lowercase()),
                    code == 0 || retry == plan.retries || cause == "request",
                );
                let mut ad = Ad::completed(cluster, seconds, code)
                    .submitted(T + at - 10)
                    .text("Owner", &plan.user)
                    .text("MATCH_GLIDEIN_CMSSite", &site);
                ad = ad.text("LastRemoteHost", &format!("slot1@{host}")).set("JobCurrentStartDate", T + at);
                ad = ad.set("CompletionDate", T + at + seconds).set("EnteredCurrentStatus", T + at + seconds);
                if is_held {
                    ad = ad.without("CompletionDate").without("ExitCode").set("JobStatus", 5).set("NumHolds", 1);
                    ad = ad.set("HoldReasonCode", code).set("HoldReasonSubCode", if code == 13 { 2 } else { 102 });
                }
                let status = if code == 0 {
                    "FINISHED"
                } else if is_last {
                    "FAILED"
                } else {
                    "COOLOFF"
                };
                self.ads.push(if plan.is_crab {
                    ad.crab(&job.to_string(), retry, status).text("CRAB_ReqName", &name)
                } else {
                    ad.text("JobBatchName", &name)
                });
                let job = if plan.is_crab { job.to_string() } else { format!("{cluster}.0") };
                troubles.extend((code != 0).then_some(Trouble { job, code, site, host, cause }));
                at += seconds + 300;
                if is_last {
                    break;
                }
            }
        }
        self.tasks.push(Task { name, is_lone_bug: plan.bug.0 > 0.0 && plan.sites.len() == 1, troubles });
    }
}
