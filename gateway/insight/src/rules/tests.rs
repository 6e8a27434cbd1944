use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{Description, Resources, TaskKind};
use gridscope_schema::series::{Chunk, NodeState, Part, TimeSeriesKey};

use super::*;

const GIB: f64 = (1u64 << 30) as f64;
const SECONDS: i64 = 7200;

/// Two hours on whole nodes of 8 cores and 64 GiB.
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
            asked_cpus: None,
            memory_per: None,
        };
        let description =
            Description { task_kind: TaskKind::Slurm, partition: Some("batch".into()), ..Description::default() };
        let attempt =
            Attempt { request, description, state: State::Succeeded, site: Some("lab".into()), ..Attempt::default() };
        let mut run = Run { attempt, hosts: vec![Chunk::default(); nodes as usize] };
        for (metric, value) in
            [("job_cpus", 7.6), ("job_memory", 30.0 * GIB), ("load", 8.0), ("cpu_used", 95.0), ("lustre_read", 1e6)]
        {
            run = run.steady(metric, value);
        }
        run = run.steady("flops", 10.0).steady("memory_bandwidth", 30.0).steady("infiniband_out", 1.0);
        for (metric, value) in
            [("gpu_used", 90.0), ("gpu_sm_active", 50.0), ("gpu_processes", 1.0), ("gpu_heat_throttled", 0.0)]
        {
            run = run.parts(metric, Part::Gpu, &vec![value; gpus as usize]);
        }
        run.parts("cpu_used", Part::Core, &[95.0; 8])
    }

    /// `value` takes the node, and the share of the run that is over.
    fn track(mut self, metric: &str, part: Part, id: usize, value: impl Fn(usize, f64) -> f64) -> Run {
        for (node, chunk) in self.hosts.iter_mut().enumerate() {
            let key = TimeSeriesKey::new(metric, part, id);
            chunk.tracks.remove(&key);
            for at in (60..=SECONDS).step_by(60) {
                let limit = ["flops", "memory_bandwidth", "infiniband_out"].contains(&metric).then_some(100.0);
                chunk.add(key.clone(), at, Some(value(node, at as f64 / SECONDS as f64))).limit = limit;
            }
        }
        self
    }

    fn course(self, metric: &str, value: impl Fn(f64) -> f64) -> Run {
        self.track(metric, Part::Node, 0, |_, share| value(share))
    }

    fn steady(self, metric: &str, value: f64) -> Run {
        self.course(metric, |_| value)
    }

    fn parts(self, metric: &str, part: Part, values: &[f64]) -> Run {
        values.iter().enumerate().fold(self, |run, (id, value)| run.track(metric, part, id, |_, _| *value))
    }

    fn with(mut self, change: impl Fn(&mut Attempt)) -> Run {
        change(&mut self.attempt);
        self
    }

    fn by(&self, rules: &Rules) -> BTreeMap<String, Outcome> {
        let mut measures = Measures::of_hosts(self.hosts.len());
        self.hosts.iter().for_each(|chunk| measures.add(chunk, &(0..=SECONDS)));
        let node = NodeState { cpus: Some(8), memory_bytes: Some(64 << 30), ..NodeState::default() };
        let job = Job { attempt: &self.attempt, seconds: SECONDS, measures: &measures, node: Some(&node) };
        rules.all.iter().map(|rule| rule.name.clone()).zip(rules.judge(&job)).collect()
    }
}

/// A rule, a run made with a figure, the figure that fires and one that nearly does, and the core-hours and GPU-hours.
type Case = (&'static str, fn(f64) -> Run, [f64; 2], (f64, f64));

#[test]
fn each_rule_fires_on_its_case_and_passes_a_near_miss() {
    let cases: [Case; 21] = [
        ("low-cpu-load", |it| Run::healthy(1, 0).steady("job_cpus", it), [3.5, 4.1], (9.0, 0.0)),
        (
            "imbalance",
            |it| Run::healthy(2, 0).track("cpu_used", Part::Node, 0, |node, _| [100.0, it][node]),
            [30.0, 45.0],
            (11.2, 0.0),
        ),
        (
            "imbalance",
            |it| Run::healthy(1, 0).parts("cpu_used", Part::Core, &[100.0, it, it, it, it, it, it, it]),
            [60.0, 70.0],
            (5.6, 0.0),
        ),
        (
            "payload-overhead",
            |it| Run::healthy(1, 0).course("job_cpus", |at| if at <= it { 0.0 } else { 8.0 }),
            [0.25, 0.18],
            (4.0, 0.0),
        ),
        ("excessive-load", |it| Run::healthy(1, 0).steady("load", it), [13.0, 11.5], (0.0, 0.0)),
        ("memory-at-limit", |it| Run::healthy(1, 0).steady("job_memory", it * GIB), [60.0, 57.0], (0.0, 0.0)),
        (
            "uncoordinated-gpu-use",
            |it| Run::healthy(1, 2).parts("gpu_processes", Part::Gpu, &[it, 0.0]),
            [2.0, 1.0],
            (0.0, 2.0),
        ),
        ("low-gpu-use", |it| Run::healthy(1, 2).parts("gpu_used", Part::Gpu, &[it, it]), [20.0, 26.0], (0.0, 3.2)),
        ("unnecessary-distribution", |it| Run::healthy(4, 0).steady("job_cpus", it), [3.0, 6.5], (32.0, 0.0)),
        (
            "unnecessary-reads",
            |it| Run::healthy(1, 0).steady("job_cpus", 2.0).steady("lustre_read", it),
            [1e8, 9e7],
            (0.0, 0.0),
        ),
        (
            "memory-leak",
            |it| Run::healthy(1, 0).course("job_memory", |at| GIB * (4.0 + 20.0 * at.min(it))),
            [1.0, 0.7],
            (0.0, 0.0),
        ),
        (
            "memory-leak",
            |it| Run::healthy(1, 0).course("job_memory", |at| GIB * (20.0 + it * (at - 0.5))),
            [8.0, -8.0],
            (0.0, 0.0),
        ),
        ("idle-gpu", |it| Run::healthy(1, 4).parts("gpu_used", Part::Gpu, &[90.0, it, it, it]), [0.0, 2.0], (0.0, 6.0)),
        ("idle-sms", |it| Run::healthy(1, 2).parts("gpu_sm_active", Part::Gpu, &[it]), [5.0, 16.0], (0.0, 1.9)),
        (
            "throttled-gpu",
            |it| Run::healthy(1, 2).parts("gpu_heat_throttled", Part::Gpu, &[it]),
            [12.0, 8.0],
            (0.0, 0.0),
        ),
        (
            "oversized-memory",
            |it| Run::healthy(1, 0).steady("job_memory", it * GIB).with(|it| it.request.cpus = Some(4)),
            [20.0, 24.0],
            (0.0, 0.0),
        ),
        (
            "oversized-time",
            |hours| Run::healthy(1, 0).with(|it| it.request.wall_seconds = Some(hours as i64 * 3600)),
            [24.0, 19.0],
            (0.0, 0.0),
        ),
        ("compute-bound", |it| Run::healthy(1, 0).steady("flops", it), [30.0, 20.0], (0.0, 0.0)),
        ("memory-bound", |it| Run::healthy(1, 0).steady("memory_bandwidth", it), [65.0, 55.0], (0.0, 0.0)),
        (
            "io-bound",
            |it| Run::healthy(1, 0).steady("job_cpus", 5.0).steady("pressure_io", it),
            [25.0, 15.0],
            (0.0, 0.0),
        ),
        ("communication-bound", |it| Run::healthy(2, 0).steady("infiniband_out", it), [65.0, 55.0], (0.0, 0.0)),
    ];
    let rules = Rules::built_in();
    assert!(rules.all.iter().all(|rule| cases.iter().any(|case| case.0 == rule.name)));
    for (name, run, [firing, near], wasted) in cases {
        let Outcome::Flagged(flag) = &run(firing).by(&rules)[name] else {
            panic!("{name}: {:?}", run(firing).by(&rules)[name])
        };
        let found = waste([flag].into_iter());
        assert!((found.0 - wasted.0).abs() + (found.1 - wasted.1).abs() < 1e-6, "{name}: {flag:?}");
        assert!(!flag.message.contains("undefined") && !flag.message.contains("error"), "{flag:?}");
        assert_eq!(run(near).by(&rules)[name], Outcome::Passed, "{name}");
    }
    for run in [Run::healthy(1, 0), Run::healthy(4, 0), Run::healthy(1, 4)] {
        assert!(!run.by(&rules).values().any(|it| matches!(it, Outcome::Flagged(_))), "{:?}", run.by(&rules));
    }
}

#[test]
fn what_was_not_measured_or_is_the_neighbours_too_never_passes() {
    let (rules, whole) = (Rules::built_in(), Run::healthy(2, 2));
    let spoiled = |spoil: fn(&mut gridscope_schema::series::TimeSeries)| {
        let mut run = whole.clone();
        run.hosts.iter_mut().flat_map(|chunk| chunk.tracks.values_mut()).for_each(spoil);
        run
    };
    let unread = Run { hosts: vec![Chunk::default(); 2], ..whole.clone() };
    for run in [unread, spoiled(|it| it.is_shared = true), spoiled(|it| it.points.truncate(90))] {
        let passed =
            Vec::from_iter(run.by(&rules).into_iter().filter(|(_, it)| *it == Outcome::Passed).map(|(name, _)| name));
        assert_eq!(passed, ["oversized-time"]);
    }
    let mut run = Run::healthy(1, 2);
    run.hosts[0].tracks.retain(|key, _| key.metric != "gpu_sm_active");
    let found = run.parts("gpu_used", Part::Gpu, &[10.0, 10.0]).by(&rules);
    assert_eq!(found["idle-sms"], Outcome::NotJudged("not known: gpu_sm_active".into()));
}

#[test]
fn a_partitions_override_outranks_its_sites() {
    let file = "[[override]]\nrule = 'low-cpu-load'\npartition = 'batch'\nparameters.least_share = 0.99\n\
                [[override]]\nrule = '*'\nsite = 'lab'\nparameters.least_share = 0\n\
                [[override]]\nrule = 'imbalance'\nsite = 'lab'\nenabled = false";
    let (rules, run) = (Rules::with([&File::parse("own", file).unwrap()]).unwrap(), Run::healthy(1, 0));
    assert!(matches!(run.by(&rules)["low-cpu-load"], Outcome::Flagged(_)));
    assert!(matches!(run.by(&rules)["imbalance"], Outcome::Exempt(_)));
    let idle = run.steady("job_cpus", 1.0).with(|it| it.description.partition = None);
    assert_eq!(idle.by(&rules)["low-cpu-load"], Outcome::Passed);
    assert!(matches!(idle.with(|it| it.site = None).by(&rules)["low-cpu-load"], Outcome::Flagged(_)));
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
        (rule(""), "f:1: `condition` is missing"),
        ("\n[[override]]\nrule = 'idle-gpus'".into(), "f:3: there is no rule `idle-gpus`; the nearest is `idle-gpu`"),
        ("[[override]]\nrule = 'idle-gpu'\nparameters.most = 1".into(), "f:2: `idle-gpu` has no parameter `most`"),
    ] {
        let problem = File::parse("f", &text).and_then(|file| Rules::with([&file])).err().unwrap_or_default();
        assert!(problem.starts_with(expected), "{problem}");
    }
}
