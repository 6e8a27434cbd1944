//! What each release stored, sent and answered, as `tests/releases/make` recorded it.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use async_graphql_parser::Positioned;
use async_graphql_parser::types::{BaseType, InputValueDefinition, Type, TypeKind, TypeSystemDefinition};
use serde_json::{Value, json};

use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::*;

/// That of the recorded agents.
const ORIGIN: &str = "lab";

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn releases() -> Vec<PathBuf> {
    let mut folders = entries(&repository().join("tests/releases"));
    folders.retain(|path| path.is_dir());
    assert!(!folders.is_empty(), "run: tests/releases/make");
    folders
}

fn unpack(archive: &Path, folder: &str) {
    let mut tar = command("tar");
    stdout(tar.args(["--no-same-owner", "-C", folder, "-xzf"]).arg(archive).output().unwrap());
}

/// No recorded query asks for an order, so lists of objects are sorted.
fn in_order(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().map(in_order).collect();
            if items.iter().all(Value::is_object) {
                items.sort_by_cached_key(Value::to_string);
            }
            Value::Array(items)
        }
        Value::Object(members) => {
            Value::Object(members.iter().map(|(name, member)| (name.clone(), in_order(member))).collect())
        }
        other => other.clone(),
    }
}

/// Fails at the innermost value that differs.
fn assert_same(place: &str, recorded: &Value, found: &Value) {
    match (recorded, found) {
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (position, (old, new)) in old.iter().zip(new).enumerate() {
                assert_same(&format!("{place}/{position}"), old, new);
            }
        }
        (Value::Object(old), Value::Object(_)) => {
            for (name, old) in old {
                assert_same(&format!("{place}/{name}"), old, &found[name.as_str()]);
            }
        }
        _ => assert!(recorded == found, "{place} was {recorded}, and is {found}"),
    }
}

/// Changes an answer of 0.1.0 as the changelog says: a Slurm job with a name is in the task of that name.
///
/// `attempts` is the release's answer with all attempts.
fn regroup(answer: &mut Value, attempts: &Value, gateway: &Gateway) {
    let current = gateway.ask("{ attempts(first: 5000) { nodes { jobId name task taskId } } }");
    let current = current["attempts"]["nodes"].as_array().unwrap();
    let mut new_tasks = HashMap::new();
    for old in attempts["attempts"]["nodes"].as_array().unwrap() {
        let new = current.iter().find(|new| new["jobId"] == old["jobId"]).expect("a job is gone");
        let is_slurm = !old["schedulerId"].as_str().unwrap().contains('.');
        if is_slurm && new["task"] == new["name"] {
            new_tasks.insert(old["taskId"].to_string(), new);
        }
    }
    let mut rename = |list: &str, id: &str, name: &str| {
        for row in answer.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(new) = new_tasks.get(&row[id].to_string()) {
                row[id] = new["taskId"].clone();
                row[name] = new["name"].clone();
            }
        }
    };
    rename("/attempts/nodes", "taskId", "task");
    rename("/tasks/nodes", "id", "name");
}

fn assert_answers(release: &Path, source: &str, gateway: &Gateway) {
    eventually_equal(|| gateway.ask("{ freshness { complete } }"), json!({ "freshness": { "complete": true } }));
    let lines = std::fs::read_to_string(release.join("answers.jsonl")).unwrap();
    let mut questions: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    questions.retain(|question| question["of"].as_array().unwrap().contains(&json!(source)));
    let place = format!("{}, {source}: ", release.display());
    assert!(!questions.is_empty(), "{place}no answer is recorded");
    let attempts =
        questions.iter().find(|question| question["answer"]["attempts"].is_object()).unwrap()["answer"].clone();
    for mut question in questions {
        regroup(&mut question["answer"], &attempts, gateway);
        let token = question["token"].as_str().unwrap_or(&gateway.admin_token);
        let answer = gateway.ask_as(token, question["query"].as_str().unwrap());
        assert!(answer["errors"].is_null(), "{place}{}", answer["errors"]);
        assert_same(&place, &in_order(&question["answer"]), &in_order(&answer["data"]));
    }
}

#[test]
fn an_old_data_folder_gives_the_same_answers_with_and_without_its_index() {
    for release in releases() {
        for keeps_index in [true, false] {
            let bench = Bench::embedded();
            unpack(&release.join("data.tar.gz"), &bench.path(""));
            if !keeps_index {
                std::fs::remove_dir_all(bench.path("data/index")).unwrap();
            }
            assert_answers(&release, "data", &Gateway::start(&bench, &["serve"]));
            bench.run(&["check"]);
        }
    }
}

#[test]
fn reading_a_releases_inputs_again_doubles_no_job() {
    for release in releases() {
        let bench = Bench::embedded();
        unpack(&release.join("data.tar.gz"), &bench.path(""));
        let jobs = || pick(&bench.attempts(), "jobId retry state wallSeconds");
        let before = jobs();
        let history = release.join("inputs/history.gz");
        let sacct = crate::slurm::imports::recorded("final/sacct-recommended.txt");
        for (input, origin) in [(history.to_str().unwrap(), "local"), (&sacct, "hpc")] {
            let imported = bench.json(&["import", input, "--origin", origin]);
            assert!(imported["records"].as_u64() > Some(20) && imported["newJobs"] == 0, "{imported}");
        }
        assert_eq!(jobs(), before);
    }
}

#[test]
fn an_old_spool_is_drained() {
    for release in releases() {
        let bench = Bench::new();
        let gateway = Gateway::start(&bench, &["serve"]);
        let site = Site::of(&bench, ORIGIN, &gateway.url);
        unpack(&release.join("spool.tar.gz"), &site.files.path("state"));
        assert!(!site.segments().is_empty());
        // An agent on an empty schedd would have the unfinished jobs closed.
        stdout(site.node_agent("").arg("--once").output().unwrap());
        assert!(site.segments().is_empty());
        assert_answers(&release, "spool", &gateway);
    }
}

#[test]
fn an_old_agents_requests_are_taken() {
    for release in releases() {
        let bench = Bench::new();
        let gateway = Gateway::start(&bench, &["serve"]);
        let token = bench.token(&format!("agent --origin {ORIGIN}"));
        for file in entries(&release.join("wire")) {
            let request = Request::new("POST /ingest", Some(&token), std::fs::read(&file).unwrap());
            let response = request.send(&gateway.url);
            let is_taken = response.status == 200 && response.json()["refused"] == json!([]);
            assert!(is_taken, "{}: {}", file.display(), response.body);
        }
        assert_answers(&release, "wire", &gateway);
    }
}

#[test]
fn an_old_export_is_imported() {
    for release in releases() {
        let bench = Bench::new();
        bench.run(&["import", release.join("export.jsonl.gz").to_str().unwrap()]);
        assert_answers(&release, "export", &Gateway::start(&bench, &["serve"]));
    }
}

/// Something in a schema that a client can rely on.
enum Part {
    /// A type, by its kind; or an enum's value, a union's member or an implemented interface.
    Name(&'static str),
    Output(Type),
    /// An argument, or an input's field.
    Input {
        owner: String,
        kind: Type,
        is_required: bool,
    },
}

fn add_inputs(parts: &mut BTreeMap<String, Part>, owner: &str, inputs: &[Positioned<InputValueDefinition>]) {
    for Positioned { node: input, .. } in inputs {
        let is_required = !input.ty.node.nullable && input.default_value.is_none();
        let part = Part::Input { owner: owner.to_owned(), kind: input.ty.node.clone(), is_required };
        parts.insert(format!("{owner}.{}", input.name.node), part);
    }
}

/// By names such as `Query.jobs.first`.
fn parts_of(schema: &str) -> BTreeMap<String, Part> {
    let mut parts = BTreeMap::new();
    for definition in async_graphql_parser::parse_schema(schema).unwrap().definitions {
        let TypeSystemDefinition::Type(Positioned { node: definition, .. }) = definition else { continue };
        let name = definition.name.node.to_string();
        let (kind, fields, members) = match definition.kind {
            TypeKind::Scalar => ("a scalar", Vec::new(), Vec::new()),
            TypeKind::Object(it) => ("an object", it.fields, it.implements),
            TypeKind::Interface(it) => ("an interface", it.fields, it.implements),
            TypeKind::Union(it) => ("a union", Vec::new(), it.members),
            TypeKind::Enum(it) => ("an enum", Vec::new(), it.values.into_iter().map(|it| it.node.value).collect()),
            TypeKind::InputObject(it) => {
                add_inputs(&mut parts, &name, &it.fields);
                ("an input", Vec::new(), Vec::new())
            }
        };
        for Positioned { node: field, .. } in fields {
            let path = format!("{name}.{}", field.name.node);
            add_inputs(&mut parts, &path, &field.arguments);
            parts.insert(path, Part::Output(field.ty.node));
        }
        for member in members {
            parts.insert(format!("{name}.{}", member.node), Part::Name("a member"));
        }
        parts.insert(name, Part::Name(kind));
    }
    parts
}

/// Whether every value of `narrow` is one of `wide`.
fn is_within(narrow: &Type, wide: &Type) -> bool {
    (wide.nullable || !narrow.nullable)
        && match (&narrow.base, &wide.base) {
            (BaseType::List(narrow), BaseType::List(wide)) => is_within(narrow, wide),
            (narrow, wide) => narrow == wide,
        }
}

/// The names of the parts whose change could break a client of the old schema.
fn breaking_changes(old: &str, new: &str) -> Vec<String> {
    let (old, new) = (parts_of(old), parts_of(new));
    let mut broken = Vec::new();
    for (name, before) in &old {
        let holds = match (before, new.get(name)) {
            (Part::Name(was), Some(Part::Name(is))) => was == is,
            (Part::Output(was), Some(Part::Output(is))) => is_within(is, was),
            (Part::Input { kind: was, is_required: was_required, .. }, Some(Part::Input { kind, is_required, .. })) => {
                is_within(was, kind) && (*was_required || !*is_required)
            }
            _ => false,
        };
        if !holds {
            broken.push(name.clone());
        }
    }
    for (name, part) in &new {
        let is_demanded = matches!(part, Part::Input { owner, is_required: true, .. } if old.contains_key(owner));
        if is_demanded && !old.contains_key(name) {
            broken.push(name.clone());
        }
    }
    broken
}

#[test]
fn the_api_keeps_all_that_a_release_had() {
    let current = stdout(command(binary("gridscope")).arg("schema").output().unwrap());
    for release in releases() {
        let broken = breaking_changes(&std::fs::read_to_string(release.join("schema.graphql")).unwrap(), &current);
        assert!(broken.is_empty(), "these would break the clients of {}: {broken:?}", release.display());
    }
}

#[test]
fn each_kind_of_breaking_change_is_found_and_no_other() {
    let old = "scalar Time enum State { held failed } input Filter { user: String }
        type Query { jobs(first: Int! = 1, site: String, by: State!): [Int!] size: Int! }";
    for (before, after, broken) in [
        ("scalar Time", "", "Time"),
        ("scalar Time", "enum Time { now }", "Time"),
        ("held failed", "held", "State.failed"),
        ("size: Int!", "", "Query.size"),
        ("size: Int!", "size: Int", "Query.size"),
        ("size: Int!", "size: Float!", "Query.size"),
        ("[Int!]", "[Int]", "Query.jobs"),
        ("site: String,", "", "Query.jobs.site"),
        ("site: String", "site: String! = \"a\"", "Query.jobs.site"),
        ("Int! = 1", "Int!", "Query.jobs.first"),
        ("by: State!", "by: State!, task: ID!", "Query.jobs.task"),
        ("user: String", "user: String task: ID!", "Filter.task"),
        ("held failed", "held failed lost", ""),
        ("[Int!]", "[Int!]!", ""),
        ("by: State!", "by: State, task: ID, skip: Int! = 0", ""),
        ("size: Int!", "size: Int! job(id: ID!): Int", ""),
    ] {
        assert_eq!(breaking_changes(old, &old.replace(before, after)).join(" "), broken, "{before} to {after}");
    }
}
