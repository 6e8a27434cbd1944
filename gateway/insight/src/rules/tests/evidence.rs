//! What the rules conclude from each kind of evidence, and how they word it.

use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::GpuUsage;

use super::*;

impl Run {
    /// A run on one node of which only the scheduler's record is known.
    fn unsampled(task_kind: TaskKind, gpus: u32) -> Run {
        let run = Run { hosts: Vec::new(), ..Run::healthy(1, gpus) };
        run.with(|attempt| attempt.description.task_kind = task_kind)
    }

    fn with_gpu_usage(self, busy_permille: u32, memory_bytes: i64) -> Run {
        let usage = GpuUsage { busy_permille: Some(busy_permille), memory_bytes: Some(memory_bytes) };
        self.with(|attempt| attempt.gpu_usage = Some(usage))
    }

    fn with_busy_cores(self, cores: f64) -> Run {
        self.with(|attempt| attempt.cpu_millis = Some((cores * 1000.0) as i64 * SECONDS))
    }

    fn result(&self, rule: &str) -> RuleResult {
        self.evaluate(&RuleSet::built_in())[rule].clone()
    }

    #[track_caller]
    fn flag(&self, rule: &str) -> Flag {
        match self.result(rule) {
            RuleResult::Flagged(flag) => flag,
            other => panic!("{rule}: {other:?}"),
        }
    }

    fn is_not_evaluated(&self, rule: &str) -> bool {
        matches!(self.result(rule), RuleResult::NotEvaluated(_))
    }
}

#[test]
fn the_schedulers_mean_proves_only_some_things_about_single_gpus() {
    let run = |gpus, busy_permille| Run::unsampled(TaskKind::Cluster, gpus).with_gpu_usage(busy_permille, 0);
    let idle = run(4, 0).flag("idle-gpu");
    assert_eq!(idle.message, "It left its 4 GPUs idle, according to the scheduler.");
    assert_eq!(idle.gpu_hours, Some(8.0));
    assert_eq!(run(1, 5).flag("idle-gpu").message, "It left its GPU idle, according to the scheduler.");
    assert!(run(4, 25).flag("idle-gpu").message.starts_with("It left at least 2 of its 4 GPUs idle"));
    // One busy GPU and three idle GPUs have the same mean as four GPUs that are each a fifth used.
    assert!(run(4, 800).is_not_evaluated("idle-gpu"));
    assert_eq!(run(4, 3100).result("idle-gpu"), RuleResult::Passed);
    assert_eq!(run(1, 20).result("idle-gpu"), RuleResult::Passed);

    let low = run(4, 800).flag("low-gpu-use");
    assert_eq!(low.message, "Its GPUs were in use 20 % of the time, according to the scheduler.");
    assert_eq!(low.gpu_hours, Some(6.4));
    assert_eq!(run(4, 1040).result("low-gpu-use"), RuleResult::Passed);
}

#[test]
fn slurms_zero_is_doubted_unless_gpu_memory_was_measured() {
    let run = |memory_bytes| Run::unsampled(TaskKind::Slurm, 4).with_gpu_usage(0, memory_bytes);
    let distrust = ParsedRuleFile::parse("own", "[[override]]\nrule = '*'\nparameters.trust_slurm_zero = 0").unwrap();
    let distrusting_rules = RuleSet::with_files([&distrust]).unwrap();
    for rule in ["idle-gpu", "low-gpu-use"] {
        assert!(run(0).flag(rule).message.ends_with("Slurm also reports 0 where it cannot measure a GPU."));
        assert!(!run(1 << 30).flag(rule).message.contains("cannot measure"));
        assert!(matches!(run(0).evaluate(&distrusting_rules)[rule], RuleResult::NotEvaluated(_)));
        assert!(run(1 << 30).evaluate(&distrusting_rules)[rule].is_flagged());
    }
}

#[test]
fn samples_outrank_the_schedulers_gpu_use_and_a_partial_or_stale_figure_is_not_used() {
    let idle = Run::unsampled(TaskKind::Cluster, 2).with_gpu_usage(0, 0);
    for rule in ["idle-gpu", "low-gpu-use"] {
        assert_eq!(Run::healthy(1, 2).with_gpu_usage(0, 0).result(rule), RuleResult::Passed);
        assert!(idle.clone().with(|attempt| attempt.is_partly_measured = true).is_not_evaluated(rule));
        assert!(idle.clone().with(|attempt| attempt.is_open = true).is_not_evaluated(rule));
    }
}

#[test]
fn cpu_time_shows_more_cores_than_asked_but_not_cores_that_were_granted() {
    const RULE: &str = "more-cores-than-asked";
    let greedy = Run::unsampled(TaskKind::Cluster, 0).with_busy_cores(24.0);
    assert_eq!(greedy.flag(RULE).message, "It kept 24 cores busy on a request for 8.");
    assert!(greedy.flag(RULE).advice.unwrap().starts_with("Ask for 24 cores"));
    let failed = Run::unsampled(TaskKind::Slurm, 0).with_busy_cores(24.0).with(|attempt| attempt.state = State::Failed);
    assert!(failed.result(RULE).is_flagged());

    let granted = |asked: u32, given: u32, busy: f64| {
        greedy.clone().with_busy_cores(busy).with(|attempt| {
            attempt.request.requested_cpus = Some(asked).filter(|asked| *asked < given);
            attempt.request.cpus = Some(given);
        })
    };
    for (asked, given, busy) in [(1, 2, 2.0), (1, 32, 30.5), (1, 1, 1.4)] {
        assert_eq!(granted(asked, given, busy).result(RULE), RuleResult::Passed, "{asked} {given}");
    }
    assert_eq!(
        granted(1, 2, 6.0).flag(RULE).message,
        "It kept 6 cores busy on a request for 1, for which it was given 2."
    );
    let with_uncounted_threads = Run::healthy(1, 0).with(|attempt| attempt.request.cpus = Some(4));
    assert_eq!(with_uncounted_threads.result(RULE), RuleResult::Passed);

    assert!(greedy.clone().with(|attempt| attempt.has_impossible_cpu_time = true).is_not_evaluated(RULE));
    let mut only_load = Run::healthy(1, 0).constant("load", 30.0);
    only_load.hosts[0].series.retain(|key, _| key.metric == "load");
    assert!(only_load.is_not_evaluated(RULE));

    let rules = RuleSet::built_in();
    let short =
        RuleInput { attempt: &greedy.attempt, wall_seconds: 599, statistics: &RunStatistics::default(), node: None };
    assert!(!rules.evaluate(&short).iter().any(RuleResult::is_flagged));
}

#[test]
fn unbalanced_nodes_waste_their_idle_gpu_hours_and_are_named() {
    let mut run = Run::healthy(4, 4).with_series("cpu_used", Part::Node, 0, |node, _| [97.0, 22.0, 21.0, 22.0][node]);
    for gpu in 0..4 {
        run = run.with_series("gpu_used", Part::Gpu, gpu, |node, _| [92.0, 25.0, 25.0, 22.0][node]);
    }
    let flag = run.flag("imbalance");
    assert_eq!(
        flag.message,
        "Its busiest GPU was at 92 %, and the mean at 41 %. The busiest was on n0, and the idlest on n3, at 22 %."
    );
    assert!((flag.gpu_hours.unwrap() - 16.0 * 2.0 * 0.59).abs() < 1e-6 && flag.core_hours.is_some(), "{flag:?}");

    let flag = run.with_parts("gpu_used", Part::Gpu, &[90.0; 4]).flag("imbalance");
    assert!(flag.message.ends_with("The busiest was n0, and the idlest n2, at 21 %."), "{flag:?}");
    assert_eq!(flag.gpu_hours, None);
}

#[test]
fn idle_and_throttled_gpus_are_named() {
    let idle = Run::healthy(2, 4).with_parts("gpu_used", Part::Gpu, &[90.0, 0.0, 0.0, 0.0]).flag("idle-gpu");
    assert_eq!(idle.message, "It left 6 of its 8 GPUs idle: n0 GPU 1, n0 GPU 2, n0 GPU 3, n1 GPU 1 and 2 more.");
    let throttled = Run::healthy(1, 2).with_parts("gpu_heat_throttled", Part::Gpu, &[0.0, 80.0]).flag("throttled-gpu");
    assert!(throttled.message.ends_with("80 % of the time: n0 GPU 1."), "{throttled:?}");
}

#[test]
fn a_sawtooth_is_a_leak_only_if_its_floor_rises() {
    let rules = RuleSet::built_in();
    let is_leak = |cycles: f64, phase: f64, floor_rise: f64| {
        let memory = |elapsed: f64| GIB * (2.0 + floor_rise * elapsed + 20.0 * (elapsed * cycles + phase).fract());
        Run::healthy(1, 0).varying("job_memory", memory).evaluate(&rules)["memory-leak"].is_flagged()
    };
    for tenths in 15..130 {
        for phase in [0.0, 0.2, 0.4, 0.6, 0.8] {
            assert!(!is_leak(f64::from(tenths) / 10.0, phase, 0.0), "{tenths} tenths of a cycle, from {phase}");
        }
    }
    assert!(is_leak(12.0, 0.0, 15.0));
    assert!(is_leak(7.5, 0.0, 60.0));
}

#[test]
fn a_rule_has_a_meaning_a_blame_and_charts_by_default_or_from_its_file() {
    let text = "[[rule]]\nname = 'plain'\ntag = 'long job'\ncondition = 'true'\nmessage = 'm'\n\
                [[rule]]\nname = 'full'\ntag = 't'\ncondition = 'fan_mean > 1'\nmessage = 'm'\nmeaning = 'a fan is loud'\n\
                blame = 'node'\nreplaces = ['plain']\nmetrics = ['fan', 'load']";
    let file = ParsedRuleFile::parse("own", text).unwrap();
    let [plain, full] = &file.rules[..] else { panic!("two rules") };
    assert_eq!((plain.meaning.as_str(), plain.blame), ("long job", Blame::Code));
    assert_eq!((full.meaning.as_str(), full.blame), ("a fan is loud", Blame::Node));
    assert_eq!(full.replaces, ["plain"]);
    assert_eq!(full.metrics, ["fan", "load"]);
    assert!(RuleSet::with_files([&file]).is_ok());

    for rule in RuleSet::built_in().all {
        assert!(rule.meaning != rule.tag && rule.meaning.starts_with(char::is_lowercase), "{}", rule.name);
        assert!(rule.metrics.iter().all(|metric| gridscope_schema::metrics::find(metric).is_some()), "{}", rule.name);
    }
}
