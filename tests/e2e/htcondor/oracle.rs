//! `gridscope-agent ads` on the recordings, against HTCondor's own tool and the workload's own strings.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

fn ads(path: &str, constraint: &str, expressions: &[&str]) -> String {
    stdout(
        command(binary("gridscope-agent"))
            .args(["ads", path, "--constraint", constraint, "--af"])
            .args(expressions)
            .output()
            .unwrap(),
    )
}

#[test]
fn awkward_strings_read_the_same_in_every_syntax() {
    for version in VERSIONS {
        let truth: Value = serde_json::from_slice(&std::fs::read(capture(version, "truth.json")).unwrap()).unwrap();
        let strings = truth["strings-running"]["strings"].as_object().unwrap();
        let names: Vec<&str> = strings
            .keys()
            .map(String::as_str)
            .chain(["TestBig", "TestList", "TestNested.b", "TestInf", "TestReal"])
            .collect();
        let others = ["9007199254740993", "{ 1,2.5,\"x\",undefined }", "two", "real(\"INF\")", "1.5E-07"];
        let expected =
            strings.values().map(|value| value.as_str().unwrap()).chain(others).collect::<Vec<_>>().join("\t") + "\n";
        for file in ["condor_q.long", "condor_q.new", "condor_q.json", "condor_q.xml", "condor_history.long"] {
            assert_eq!(ads(&capture(version, file), "TestBig > 0", &names), expected, "{version} {file}");
        }
    }
}

#[test]
#[ignore = "needs condor_history: run tests/run --all"]
fn every_recorded_attribute_evaluates_as_in_htcondor() {
    let mut compared = 0;
    for version in VERSIONS {
        let files = std::fs::read_dir(capture(version, "spool"))
            .unwrap()
            .map(|entry| entry.unwrap().path().display().to_string());
        for path in files.filter(|path| path.contains("spool/history")) {
            let content = text(&std::fs::read(&path).unwrap());
            let names: BTreeSet<&str> = content
                .lines()
                .filter_map(|line| Some(line.split_once(" = ")?.0))
                .filter(|name| !name.starts_with('*'))
                .collect();
            let names: Vec<&str> = names.into_iter().collect();
            let constraint = "JobStatus != 3 || Owner == \"BOB\"";
            let arguments = ["-file", &path, "-forwards", "-constraint", constraint, "-af:t"];
            let theirs = stdout(
                command("condor_history")
                    .env("CONDOR_CONFIG", "ONLY_ENV")
                    .args(arguments)
                    .args(&names)
                    .output()
                    .unwrap(),
            );
            let ours = ads(&path, constraint, &names);
            assert_eq!(ours.lines().count(), theirs.lines().count());
            compared += ours.lines().count();
            for (ours, theirs) in ours.lines().zip(theirs.lines()) {
                names
                    .iter()
                    .zip(ours.split('\t').zip(theirs.split('\t')))
                    .for_each(|(name, (ours, theirs))| assert_eq!(ours, theirs, "{name} in {path}"));
            }
        }
    }
    assert!(compared > 40, "{compared}");
}
