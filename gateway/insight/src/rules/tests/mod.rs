use std::collections::BTreeMap;

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{Description, Resources, TaskKind};
use gridscope_schema::series::{Chunk, NodeState, Part, TimeSeries, TimeSeriesKey};

use super::*;

mod cases;
mod evidence;

const GIB: f64 = (1u64 << 30) as f64;
const SECONDS: i64 = 7200;

/// A run of two hours on whole nodes, each with 8 cores and 64 GiB.
#[derive(Clone)]
struct Run {
    attempt: Attempt,
    hosts: Vec<Chunk>,
}

impl Run {
    fn healthy(nodes: u32, gpus: u32) -> Run {
        let request = Resources {
            cpus: Some(8 * nodes),
            gpus: Some(gpus * nodes),
            nodes: Some(nodes),
            memory_bytes: Some(i64::from(nodes) << 36),
            wall_seconds: Some(2 * SECONDS),
            disk_bytes: None,
            requested_cpus: None,
            memory_per: None,
            billing: None,
        };
        let description =
            Description { task_kind: TaskKind::Slurm, partition: Some("batch".into()), ..Description::default() };
        let attempt =
            Attempt { request, description, state: State::Succeeded, site: Some("lab".into()), ..Attempt::default() };
        let mut run = Run { attempt, hosts: vec![Chunk::default(); nodes as usize] };
        for (metric, value) in
            [("job_cpus", 7.6), ("job_memory", 30.0 * GIB), ("load", 8.0), ("cpu_used", 95.0), ("lustre_read", 1e6)]
        {
            run = run.constant(metric, value);
        }
        run = run.constant("flops", 10.0).constant("memory_bandwidth", 30.0).constant("infiniband_out", 1.0);
        for (metric, value) in
            [("gpu_used", 90.0), ("gpu_sm_active", 50.0), ("gpu_processes", 1.0), ("gpu_heat_throttled", 0.0)]
        {
            run = run.with_parts(metric, Part::Gpu, &vec![value; gpus as usize]);
        }
        run.with_parts("cpu_used", Part::Core, &[95.0; 8])
    }

    /// Replaces one series on every node. `value` takes the node's index and the fraction of the run that has elapsed.
    fn with_series(mut self, metric: &str, part: Part, id: usize, value: impl Fn(usize, f64) -> f64) -> Run {
        for (node, chunk) in self.hosts.iter_mut().enumerate() {
            let key = TimeSeriesKey::new(metric, part, id);
            chunk.series.remove(&key);
            for at in (60..=SECONDS).step_by(60) {
                let limit = ["flops", "memory_bandwidth", "infiniband_out"].contains(&metric).then_some(100.0);
                chunk.add(key.clone(), at, Some(value(node, at as f64 / SECONDS as f64))).limit = limit;
            }
        }
        self
    }

    fn varying(self, metric: &str, value: impl Fn(f64) -> f64) -> Run {
        self.with_series(metric, Part::Node, 0, |_, elapsed| value(elapsed))
    }

    fn constant(self, metric: &str, value: f64) -> Run {
        self.varying(metric, |_| value)
    }

    fn with_parts(self, metric: &str, part: Part, values: &[f64]) -> Run {
        values.iter().enumerate().fold(self, |run, (id, value)| run.with_series(metric, part, id, |_, _| *value))
    }

    fn with(mut self, change: impl Fn(&mut Attempt)) -> Run {
        change(&mut self.attempt);
        self
    }

    fn evaluate(&self, rules: &RuleSet) -> BTreeMap<String, RuleResult> {
        let mut statistics = RunStatistics::new(self.hosts.len());
        for (index, chunk) in self.hosts.iter().enumerate() {
            statistics.add(&format!("n{index}"), chunk, &(0..=SECONDS));
        }
        let node = NodeState { cpus: Some(8), memory_bytes: Some(64 << 30), ..NodeState::default() };
        let job =
            RuleInput { attempt: &self.attempt, wall_seconds: SECONDS, statistics: &statistics, node: Some(&node) };
        rules.all.iter().map(|rule| rule.name.clone()).zip(rules.evaluate(&job)).collect()
    }
}

#[test]
fn what_was_not_measured_or_is_the_neighbours_too_never_passes() {
    let rules = RuleSet::built_in();
    let healthy = Run::healthy(2, 2);
    let spoiled = |spoil: fn(&mut TimeSeries)| {
        let mut run = healthy.clone();
        for series in run.hosts.iter_mut().flat_map(|chunk| chunk.series.values_mut()) {
            spoil(series);
        }
        run
    };
    let unsampled = Run { hosts: vec![Chunk::default(); 2], ..healthy.clone() };
    for run in [unsampled, spoiled(|series| series.is_shared = true), spoiled(|series| series.points.truncate(90))] {
        let passed = Vec::from_iter(
            run.evaluate(&rules).into_iter().filter(|(_, result)| *result == RuleResult::Passed).map(|(name, _)| name),
        );
        assert_eq!(passed, ["oversized-time"]);
    }
    let mut run = Run::healthy(1, 2);
    run.hosts[0].series.retain(|key, _| key.metric != "gpu_sm_active");
    let results = run.with_parts("gpu_used", Part::Gpu, &[10.0, 10.0]).evaluate(&rules);
    assert_eq!(results["idle-sms"], RuleResult::NotEvaluated("not known: gpu_sm_active".into()));
}

#[test]
fn a_partitions_override_outranks_its_sites() {
    let file = "[[override]]\nrule = 'low-cpu-load'\npartition = 'batch'\nparameters.least_share = 0.99\n\
                [[override]]\nrule = '*'\nsite = 'lab'\nparameters.least_share = 0\n\
                [[override]]\nrule = 'imbalance'\nsite = 'lab'\nenabled = false";
    let rules = RuleSet::with_files([&ParsedRuleFile::parse("own", file).unwrap()]).unwrap();
    let run = Run::healthy(1, 0);
    assert!(matches!(run.evaluate(&rules)["low-cpu-load"], RuleResult::Flagged(_)));
    assert!(matches!(run.evaluate(&rules)["imbalance"], RuleResult::Exempt(_)));
    let idle = run.constant("job_cpus", 1.0).with(|attempt| attempt.description.partition = None);
    assert_eq!(idle.evaluate(&rules)["low-cpu-load"], RuleResult::Passed);
    assert!(matches!(
        idle.with(|attempt| attempt.site = None).evaluate(&rules)["low-cpu-load"],
        RuleResult::Flagged(_)
    ));
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    let rule = |rest: &str| format!("[[rule]]\nname = 'own'\ntag = 'own'\nmessage = 'm'\n{rest}");
    for (text, expected) in [
        (rule("condition = 'cores >'"), "f:5: not a ClassAd expression"),
        (
            rule("condition = 'lod_mean > 1'"),
            "f:5: `lod_mean` is no input, parameter or earlier term; the nearest is `load_mean`",
        ),
        (rule("condition = 'cores'"), "f:5: it must give true or false"),
        (rule("condition = 'sqrt(cores) > 1'"), "f:5: it must give true or false, and gives `error`"),
        (rule("condition = 'a > 1'\nterms.a = 'b'\nterms.b = '1'"), "f:6: `b` is no input"),
        (rule("condition = 'true'\nterms.cores = '1'"), "f:6: `cores` has a meaning already"),
        (rule("condition = 'true'\nadvice = '{cores:words}'"), "f:6: `words` is no form"),
        (rule("conditoin = 'true'"), "f:5: no such key as `conditoin`; the nearest is `condition`"),
        (rule("condition = 'true'\nblame = 'me'"), "f:6: unknown variant `me`"),
        (rule("condition = 'true'\nmeaning = ''"), "f:6: a meaning has 1 to 100 characters"),
        (
            rule("condition = 'true'\nreplaces = ['idle-gpus']"),
            "f:1: there is no rule `idle-gpus` to replace; the nearest is `idle-gpu`",
        ),
        (rule("condition = 'true'\nreplaces = ['own']"), "f:1: `replaces` leads back to `own`"),
        (rule(""), "f:1: `condition` is missing"),
        ("\n[[override]]\nrule = 'idle-gpus'".into(), "f:3: there is no rule `idle-gpus`; the nearest is `idle-gpu`"),
        ("[[override]]\nrule = 'idle-gpu'\nparameters.most = 1".into(), "f:2: `idle-gpu` has no parameter `most`"),
    ] {
        let error =
            ParsedRuleFile::parse("f", &text).and_then(|file| RuleSet::with_files([&file])).err().unwrap_or_default();
        assert!(error.starts_with(expected), "{error}");
    }
}
