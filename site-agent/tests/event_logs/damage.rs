//! Logs that are damaged, saved in other ways, or surrounded by other files.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Folder, Store, outcomes, recorded_text, recording};

fn skipped_lines(store: &Store) -> Vec<u64> {
    assert!(store.skipped.iter().all(|skipped| skipped.file.ends_with("job.log")));
    store.skipped.iter().map(|skipped| skipped.line.unwrap()).collect()
}

fn line_at(text: &str, position: usize) -> u64 {
    1 + text[..position].matches('\n').count() as u64
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    for name in ["made-up/ospool.log", "jobs/xml.log", "jobs/json.log"] {
        let text = recorded_text(name);
        let expected = Store::of_text(&text).attempts_without_paths();
        let marked = format!("\u{feff}{text}");
        let variants: [Vec<u8>; 8] = [
            gzip(&text),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace('\t', "    ").into(),
            text.trim_end().into(),
            format!("\n{text}\n\n").into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.into(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            let store = Store::of_text(variant);
            assert_eq!(store.skipped, [], "{name}, variant {index}");
            assert_eq!(store.attempts_without_paths(), expected, "{name}, variant {index}");
        }
    }
}

#[test]
fn a_cut_event_gives_its_whole_lines() {
    let text = recorded_text("jobs/retries.log");
    let last_event = text.rfind("005 (").unwrap();
    for (cut_before, last_outcome) in
        [("Partitionable", "succeeded 0"), ("0)\n", "unknown"), ("terminated.", "running")]
    {
        let store = Store::of_text(&text[..last_event + text[last_event..].find(cut_before).unwrap()]);
        assert_eq!(outcomes(&store.attempts()), format!("failed 2, failed 3, {last_outcome}"));
        assert_eq!(skipped_lines(&store), [line_at(&text, last_event)]);
    }
}

#[test]
fn a_log_without_its_start_gives_the_later_runs() {
    let text = recorded_text("jobs/retries.log");
    let store = Store::of_text(&text[text.find("(return value 2)").unwrap()..]);
    let attempts = store.attempts();
    assert_eq!(outcomes(&attempts), "failed 3, succeeded 0");
    assert_eq!((attempts[0].submitted, attempts[0].queued), (0, None));
    assert_eq!(skipped_lines(&store), [1]);
}

#[test]
fn an_event_inside_another_loses_only_the_outer_events_end() {
    let outer = recorded_text("jobs/fails.log");
    let inner = recorded_text("jobs/crashes.log");
    let (start, end) = outer.split_at(outer.find("Run Local Usage").unwrap());
    let store = Store::of_text(format!("{start}{inner}{end}"));
    assert_eq!(outcomes(&store.attempts()), "failed 1, failed signal 11");
    let rest_line = line_at(&outer, start.len()) + inner.lines().count() as u64;
    assert_eq!(skipped_lines(&store), [line_at(&outer, outer.rfind("005 (").unwrap()), rest_line]);
}

#[test]
fn mixed_terminations_give_no_exit_code() {
    let exit = "\t(1) Normal termination (return value 1)\n";
    let text = recorded_text("jobs/fails.log").replace(exit, &format!("{}{exit}", exit.replace("value 1", "value 0")));
    let store = Store::of_text(text);
    assert_eq!((outcomes(&store.attempts()).as_str(), store.skipped.len()), ("unknown", 1));
}

#[test]
fn a_hole_and_an_endless_line_lose_no_event() {
    let first = recorded_text("jobs/fails.log");
    let second = recorded_text("jobs/removed.log").replace("via condor_rm", &"x".repeat(1 << 20));
    let store = Store::of_text(format!("{first}{}{second}", "\0".repeat(100_000)));
    let attempts = store.attempts();
    assert_eq!(outcomes(&attempts), "failed 1, cancelled");
    assert!(attempts[1].reason.as_ref().unwrap().len() < 2100);
    assert_eq!(skipped_lines(&store), [line_at(&first, first.len())]);
}

#[test]
fn a_cut_gzip_file_gives_its_start() {
    let compressed = gzip(&recorded_text("made-up/ospool.log"));
    let store = Store::of_text(&compressed[..compressed.len() - 40]);
    assert_eq!(outcomes(&store.job("900.0")), "evicted, failed 1");
    assert!(store.skipped.iter().any(|skipped| skipped.problem.contains("the rest of the file cannot be read")));
}

#[test]
fn no_damage_stops_an_import() {
    let mut random = fastrand::Rng::with_seed(1);
    let folder = Folder::new();
    let names = ["made-up/ospool.log", "made-up/old.log", "jobs/json.log", "dag/fit.dag.dagman.out"];
    let insertions: [&[u8]; 6] = [b"999999999999999999", b"\n", b"-", b"\xff", b"\n...\n", b"1e300"];
    for round in 0..400 {
        let name = names[round % names.len()];
        let mut bytes = recorded_text(name).into_bytes();
        for _ in 0..20 {
            let position = random.usize(300..bytes.len() - 3);
            bytes.splice(position..position + random.usize(..3), random.choice(insertions).unwrap().iter().copied());
        }
        let store = Store::new().import(&[folder.write(name.split_once('/').unwrap().1, bytes)]);
        assert!(!store.attempts().is_empty(), "round {round}");
    }
}

#[test]
fn the_other_files_of_a_results_folder_are_skipped_quietly() {
    let folder = Folder::new();
    folder.write("fit.sub.log", recorded_text("jobs/fails.log"));
    folder.write("fit.sub", "executable = fit\nlog = fit.sub.log\nqueue\n");
    folder.write("fit.0.err", "");
    folder.write("fit.0.out", "My ad:\nClusterId = 9\nProcId = 0\nJobStatus = 2\nbroken line\n");
    folder.write("fit.csv", "x,y,z\n1,2,3\n");
    folder.write("fit.root", b"root\0\0\xff\xfe");
    folder.write("solver.log", "Starting\n...\n001 iterations\n");
    let store = Store::of(&[folder.0.path().into()]);
    assert_eq!(outcomes(&store.attempts()), "failed 1");
    assert_eq!((store.summary.files, store.summary.ignored_files.len()), (1, 6));

    folder.write("history.gz", std::fs::read(recording("history.gz")).unwrap());
    let attempts = Store::of(&[folder.0.path().into()]).attempts();
    assert!(attempts.iter().any(|attempt| !attempt.description.is_from_event_log()));
}
