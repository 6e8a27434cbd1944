use crate::{Anomaly, Diagnosis, Model, NodeSamples, Sample, Signal};

const GIB: f64 = (1u64 << 30) as f64;

/// Diagnoses a run whose memory in GiB is a function of the minute, with a few MiB of noise.
fn diagnose(minutes: u32, interval_seconds: usize, gib: impl Fn(f64) -> f64) -> Diagnosis {
    let mut random = fastrand::Rng::with_seed(minutes.into());
    let sample = |second: u32| {
        let time = f64::from(second);
        Sample { time, value: (gib(time / 60.0) + 0.004 * random.f64()) * GIB }
    };
    let memory = (0..=minutes * 60).step_by(interval_seconds).map(sample).collect();
    Model::built_in().diagnose(&NodeSamples { signals: [(Signal::Memory, memory)].into(), ..NodeSamples::default() })
}

/// Returns the minute at which a leak is first seen.
fn leak_start(minutes: u32, interval_seconds: usize, gib: impl Fn(f64) -> f64) -> Option<f64> {
    let diagnosis = diagnose(minutes, interval_seconds, gib);
    let detection = &diagnosis.detections[Anomaly::Leak as usize];
    assert_eq!(detection.inconclusive_reason, None);
    assert_eq!(detection.spans.is_empty(), detection.evidence.is_empty());
    detection.spans.first().map(|span| span.start / 60.0)
}

/// Rises from 0 to 1 in each period.
fn sawtooth(minute: f64, period: f64) -> f64 {
    (minute / period).fract()
}

#[test]
fn a_level_sawtooth_is_no_leak_wherever_a_running_job_is_in_its_cycle() {
    for (period, interval) in [(7.0, 30), (16.0, 60), (16.0, 120), (45.0, 30)] {
        for minutes in (period as u32 + 9..6 * period as u32).step_by(4).chain([1440]) {
            let start = leak_start(minutes, interval, |minute| 4.0 + 20.0 * sawtooth(minute, period));
            assert_eq!(start, None, "{minutes} minutes with a period of {period}");
        }
    }
}

#[test]
fn a_sawtooth_that_is_sampled_every_second_is_neither_a_leak_nor_a_memory_eater() {
    for (minutes, period) in [(10, 3.0), (15, 5.0), (40, 16.0)] {
        let diagnosis = diagnose(minutes, 1, |minute| 4.0 + 2.0 * period * sawtooth(minute, period));
        let spans = Vec::from_iter(diagnosis.detections.iter().flat_map(|detection| &detection.spans));
        assert!(spans.is_empty(), "period {period}: {spans:?}");
    }
}

#[test]
fn memory_that_is_taken_at_once_and_held_is_still_a_memory_eater() {
    let diagnosis = diagnose(10, 1, |minute| if sawtooth(minute, 1.75) < 0.9 && minute > 1.75 { 4.4 } else { 4.0 });
    assert!(!diagnosis.detections[Anomaly::Memeater as usize].spans.is_empty());
}

#[test]
fn uneven_cycles_and_cycles_on_top_of_loaded_data_are_no_leak() {
    let heights = [9.0, 20.0, 12.0, 16.0, 7.0, 19.0, 14.0];
    let uneven = |minute: f64| 4.0 + heights[(minute / 12.0) as usize % heights.len()] * sawtooth(minute, 12.0);
    let on_loaded_data = |minute: f64| 10.0 * minute.min(10.0) + 8.0 * sawtooth(minute, 15.0);
    let triangle = |minute: f64| 4.0 + 20.0 * (2.0 * sawtooth(minute, 30.0) - 1.0).abs();
    for minutes in (100..300).step_by(13) {
        assert_eq!(leak_start(minutes, 60, uneven), None, "{minutes}");
        assert_eq!(leak_start(minutes, 60, on_loaded_data), None, "{minutes}");
        assert_eq!(leak_start(minutes, 60, triangle), None, "{minutes}");
    }
}

#[test]
fn checkpoints_are_no_leak_even_while_one_is_written() {
    let checkpoints = |minute: f64| 20.0 + 2.0 * (minute % 60.0 - 54.0).max(0.0);
    for minutes in [90, 119, 125, 179, 600] {
        assert_eq!(leak_start(minutes, 30, checkpoints), None, "{minutes}");
    }
}

#[test]
fn loading_is_no_leak_once_it_has_ended_or_levels_off() {
    assert_eq!(leak_start(40, 30, |minute| 2.0 + 3.0 * minute.min(10.0)), None);
    assert_eq!(leak_start(300, 60, |minute| 2.0 + minute.min(60.0) + 0.001 * minute), None);
    let two_stages = |minute: f64| 2.0 * minute.min(10.0) + 2.0 * (minute - 100.0).clamp(0.0, 10.0);
    assert_eq!(leak_start(300, 60, two_stages), None);
    assert_eq!(leak_start(15, 30, |minute| 32.0 - 30.0 * (-minute / 5.0).exp()), None);
}

#[test]
fn a_sawtooth_or_a_staircase_whose_floor_rises_is_a_leak() {
    for (minutes, gib_per_hour) in [(50, 12.0), (70, 6.0), (240, 2.0), (1440, 0.5)] {
        let rising = |minute: f64| 4.0 + gib_per_hour * minute / 60.0 + 16.0 * sawtooth(minute, 16.0);
        assert!(leak_start(minutes, 60, rising).is_some(), "{minutes}");
    }
    let under_fixed_peaks = |minute: f64| 30.0 - (26.0 - minute / 30.0) * (1.0 - sawtooth(minute, 16.0));
    assert!(leak_start(600, 60, under_fixed_peaks).is_some());
    let staircase = |minute: f64| 4.0 + 5.0 * (minute / 60.0).floor() + (minute % 60.0).min(5.0);
    assert!(leak_start(400, 60, staircase).is_some());
}

#[test]
fn steady_growth_is_a_leak_despite_loading_a_dip_or_the_jobs_exit() {
    let leak = |minute: f64| 4.0 + 0.5 * minute;
    assert!(leak_start(120, 60, leak).is_some());
    assert!(leak_start(120, 60, |minute| if minute < 105.0 { leak(minute) } else { 2.0 }).is_some());
    assert!(leak_start(120, 60, |minute| if (100.0..103.0).contains(&minute) { 10.0 } else { leak(minute) }).is_some());
    assert!(leak_start(120, 60, |minute| 20.0 * minute.min(5.0) + leak(minute)).is_some());
    let after_a_peak = |minute: f64| if minute < 10.0 { 8.0 * minute } else { leak(minute) };
    assert!(leak_start(120, 60, after_a_peak).is_some());
}

#[test]
fn a_leak_that_follows_cycles_is_dated_from_its_own_start() {
    let memory = |minute: f64| 4.0 + if minute < 320.0 { 16.0 * sawtooth(minute, 16.0) } else { minute - 320.0 };
    let start = leak_start(360, 60, memory);
    assert!(start.is_some_and(|minute| (315.0..330.0).contains(&minute)), "{start:?}");
}

#[test]
fn a_single_rise_that_is_freed_is_a_leak_only_until_the_job_has_run_on_for_long() {
    let memory = |minute: f64| 8.0 + if (2.0..9.0).contains(&minute) { 3.0 * (minute - 2.0) } else { 0.0 };
    assert!(leak_start(17, 1, memory).is_some());
    assert_eq!(leak_start(35, 1, memory), None);
}
