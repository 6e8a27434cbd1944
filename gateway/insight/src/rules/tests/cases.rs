//! For each built-in rule, a case that fires and a near miss.

use super::*;

/// A rule, and two runs that differ in one value: the rule must flag the first run and pass the second.
struct RuleCase {
    rule: &'static str,
    make_run: fn(f64) -> Run,
    firing: f64,
    near_miss: f64,
    wasted_core_hours: f64,
    wasted_gpu_hours: f64,
}

const CASES: [RuleCase; 24] = [
    RuleCase {
        rule: "low-cpu-load",
        make_run: |value| Run::healthy(1, 0).constant("job_cpus", value),
        firing: 3.5,
        near_miss: 4.1,
        wasted_core_hours: 9.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "imbalance",
        make_run: |value| Run::healthy(2, 0).with_series("cpu_used", Part::Node, 0, |node, _| [100.0, value][node]),
        firing: 30.0,
        near_miss: 45.0,
        wasted_core_hours: 11.2,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "imbalance",
        make_run: |value| {
            Run::healthy(1, 0).with_parts(
                "cpu_used",
                Part::Core,
                &[100.0, value, value, value, value, value, value, value],
            )
        },
        firing: 60.0,
        near_miss: 70.0,
        wasted_core_hours: 5.6,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "imbalance",
        make_run: |value| Run::healthy(1, 2).with_parts("gpu_used", Part::Gpu, &[90.0, value]),
        firing: 30.0,
        near_miss: 40.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 1.6,
    },
    RuleCase {
        rule: "imbalance",
        make_run: |value| {
            Run::healthy(10, 0).with_series("cpu_used", Part::Node, 0, |node, _| if node == 7 { value } else { 100.0 })
        },
        firing: 5.0,
        near_miss: 15.0,
        wasted_core_hours: 15.2,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "more-cores-than-asked",
        make_run: |value| Run::healthy(1, 0).constant("job_cpus", value),
        firing: 10.5,
        near_miss: 9.5,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "payload-overhead",
        make_run: |value| Run::healthy(1, 0).varying("job_cpus", |elapsed| if elapsed <= value { 0.0 } else { 8.0 }),
        firing: 0.25,
        near_miss: 0.18,
        wasted_core_hours: 4.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "excessive-load",
        make_run: |value| Run::healthy(1, 0).constant("load", value),
        firing: 13.0,
        near_miss: 11.5,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "memory-at-limit",
        make_run: |value| Run::healthy(1, 0).constant("job_memory", value * GIB),
        firing: 60.0,
        near_miss: 57.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "uncoordinated-gpu-use",
        make_run: |value| Run::healthy(1, 2).with_parts("gpu_processes", Part::Gpu, &[value, 0.0]),
        firing: 2.0,
        near_miss: 1.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 2.0,
    },
    RuleCase {
        rule: "low-gpu-use",
        make_run: |value| Run::healthy(1, 2).with_parts("gpu_used", Part::Gpu, &[value, value]),
        firing: 20.0,
        near_miss: 26.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 3.2,
    },
    RuleCase {
        rule: "unnecessary-distribution",
        make_run: |value| Run::healthy(4, 0).constant("job_cpus", value),
        firing: 3.0,
        near_miss: 6.5,
        wasted_core_hours: 32.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "unnecessary-reads",
        make_run: |value| Run::healthy(1, 0).constant("job_cpus", 2.0).constant("lustre_read", value),
        firing: 1e8,
        near_miss: 9e7,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "memory-leak",
        make_run: |value| Run::healthy(1, 0).varying("job_memory", |elapsed| GIB * (4.0 + 20.0 * elapsed.min(value))),
        firing: 1.0,
        near_miss: 0.7,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "memory-leak",
        make_run: |value| Run::healthy(1, 0).varying("job_memory", |elapsed| GIB * (20.0 + value * (elapsed - 0.5))),
        firing: 8.0,
        near_miss: -8.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "idle-gpu",
        make_run: |value| Run::healthy(1, 4).with_parts("gpu_used", Part::Gpu, &[90.0, value, value, value]),
        firing: 0.0,
        near_miss: 2.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 6.0,
    },
    RuleCase {
        rule: "idle-sms",
        make_run: |value| Run::healthy(1, 2).with_parts("gpu_sm_active", Part::Gpu, &[value]),
        firing: 5.0,
        near_miss: 16.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 1.9,
    },
    RuleCase {
        rule: "throttled-gpu",
        make_run: |value| Run::healthy(1, 2).with_parts("gpu_heat_throttled", Part::Gpu, &[value]),
        firing: 12.0,
        near_miss: 8.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "oversized-memory",
        make_run: |value| {
            Run::healthy(1, 0).constant("job_memory", value * GIB).with(|attempt| attempt.request.cpus = Some(4))
        },
        firing: 20.0,
        near_miss: 24.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "oversized-time",
        make_run: |hours| Run::healthy(1, 0).with(|attempt| attempt.request.wall_seconds = Some(hours as i64 * 3600)),
        firing: 24.0,
        near_miss: 19.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "compute-bound",
        make_run: |value| Run::healthy(1, 0).constant("flops", value),
        firing: 30.0,
        near_miss: 20.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "memory-bound",
        make_run: |value| Run::healthy(1, 0).constant("memory_bandwidth", value),
        firing: 65.0,
        near_miss: 55.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "io-bound",
        make_run: |value| Run::healthy(1, 0).constant("job_cpus", 5.0).constant("pressure_io", value),
        firing: 25.0,
        near_miss: 15.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
    RuleCase {
        rule: "communication-bound",
        make_run: |value| Run::healthy(2, 0).constant("infiniband_out", value),
        firing: 65.0,
        near_miss: 55.0,
        wasted_core_hours: 0.0,
        wasted_gpu_hours: 0.0,
    },
];

#[test]
fn each_rule_fires_on_its_case_and_passes_a_near_miss() {
    let rules = RuleSet::built_in();
    assert!(rules.all.iter().all(|rule| CASES.iter().any(|case| case.rule == rule.name)));
    for case in CASES {
        let name = case.rule;
        let result = &(case.make_run)(case.firing).evaluate(&rules)[name];
        let RuleResult::Flagged(flag) = result else { panic!("{name}: {result:?}") };
        let (core_hours, gpu_hours) = wasted_hours([flag].into_iter());
        let error = (core_hours - case.wasted_core_hours).abs() + (gpu_hours - case.wasted_gpu_hours).abs();
        assert!(error < 1e-6, "{name}: {flag:?}");
        assert!(!flag.message.contains("undefined") && !flag.message.contains("error"), "{flag:?}");
        assert_eq!((case.make_run)(case.near_miss).evaluate(&rules)[name], RuleResult::Passed, "{name}");
    }
    for run in [Run::healthy(1, 0), Run::healthy(4, 0), Run::healthy(1, 4)] {
        assert!(!run.evaluate(&rules).values().any(RuleResult::is_flagged), "{:?}", run.evaluate(&rules));
    }
}
