//! `gridscope why`

use anyhow::{Context, bail};
use clap::Args;
use gridscope_runtime::format::counted;
use gridscope_schema::catalogue::Blame;
use serde_json::{Value, json};

use super::incidents;
use crate::arguments::{Source, any_of};
use crate::client::{Client, Need};
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, table, wrapped};

/// A table shows this many causes in full. JSON and CSV have all.
const SHOWN_CAUSES: usize = 12;
/// A cause names this many of its jobs in a table.
pub const SHOWN_JOBS: usize = 10;
const MAX_JOBS: usize = 10_000;
pub const ADVICE: &str = "advice { resource requested suggested lowerBound text grounds saving savedCoreHours savedGpuHours savedGibHours line }";

/// With this many of each cause's jobs.
pub fn fields(jobs: usize) -> String {
    format!(
        "why {{ incidents {{ {} }} causes {{ blame site host attempts jobs currentJobs confidence evidence kind fault code alternativeCode subcode signal
            meaning details advice remedies {{ text lines }} reason earliest latest sites {{ site attempts }}
            examples(first: {jobs}) {{ job schedulerId }} logs {{ kind location }}
            matching {{ at slots suitable willing free clauses {{ text slots }} shortfalls {{ resource requested largest }} }} }} }}",
        incidents::FIELDS
    )
}

#[derive(Args)]
pub struct Arguments {
    /// A job's scheduler id, such as 12.0 or 1015_3; or a task's name, a unique start of it, or a cluster id.
    #[arg(value_name = "JOB|TASK")]
    subject: String,
    /// After a task: one of its jobs, by CRAB id or DAG node.
    job: Option<String>,
    #[command(flatten)]
    output: Output,
    /// Look only among this account's jobs.
    #[arg(long)]
    user: Vec<String>,
    /// Look only among what this origin reported.
    #[arg(long)]
    origin: Vec<String>,
    #[command(flatten)]
    source: Source,
}

/// Where several people have a task of that name, the caller's own is meant.
pub fn find_task(client: &mut Client, name: &str, filter: &Value, fields: &str) -> anyhow::Result<Value> {
    let query =
        format!("query($name: String!, $filter: JobFilter!) {{ task(name: $name, filter: $filter) {{ {fields} }} }}");
    let task = match client.query(&query, json!({ "name": name, "filter": filter })) {
        Ok(mut answer) => answer["task"].take(),
        Err(error) if filter["user"].is_null() => {
            let Ok(Some(account)) = super::status::own_account(client) else { return Err(error) };
            let own = json!({ "name": name, "filter": { "user": account, "origin": filter["origin"] } });
            Some(client.query(&query, own)?["task"].take()).filter(|task| !task.is_null()).ok_or(error)?
        }
        Err(error) => return Err(error),
    };
    if task.is_null() {
        client.note_expiry(None);
        client.note_freshness(false);
        bail!("no task or job matches {name:?}; `gridscope status` lists tasks");
    }
    Ok(task)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_reading(&arguments.source, Need::CurrentJobsAndSlots)?;
    let filter = json!({ "user": any_of(&arguments.user), "origin": any_of(&arguments.origin) });
    let answer = match find_job(&mut client, &arguments.subject, arguments.job.as_ref(), &filter)? {
        Some(id) => explain_job(&mut client, &id)?,
        None => {
            // A DAGMan job's id stands for its task.
            let cluster = arguments.subject.strip_suffix(".0").filter(|cluster| cluster.parse::<u64>().is_ok());
            let fields = format!(
                "task: name user state size stale note origin taskId: id logs {{ kind location }} {} {ADVICE}",
                fields(MAX_JOBS)
            );
            with_causes_inline(find_task(&mut client, cluster.unwrap_or(&arguments.subject), &filter, &fields)?)
        }
    };
    match arguments.output.format {
        Format::Json => output::print_json(&answer)?,
        Format::Csv => {
            Rows::new(Format::Csv, &[], "nothing is wrong").print_all(cell::items(&answer["causes"]).to_vec())?
        }
        Format::Table => output::print(&render(&answer))?,
    }
    client.note_freshness(answer["stale"] == true);
    Ok(())
}

pub fn with_causes_inline(mut answer: Value) -> Value {
    let mut why = answer.as_object_mut().and_then(|answer| answer.shift_remove("why")).unwrap_or_default();
    ["causes", "incidents"].into_iter().for_each(|key| answer[key] = why[key].take());
    answer
}

/// The job's id, or `None` if a task is meant.
pub fn find_job(
    client: &mut Client,
    subject: &str,
    job: Option<&String>,
    filter: &Value,
) -> anyhow::Result<Option<String>> {
    const QUERY: &str =
        "query($filter: JobFilter!) { attempts(filter: $filter, sort: [{by: submitted, descending: true}]) {
        nodes { jobId job schedulerId user origin scheduler submitted } } }";
    let mut within = filter.clone();
    match job {
        Some(job) => {
            within["taskId"] = find_task(client, subject, filter, "id")?["id"].take();
            within[if job.contains('.') && job.parse::<f64>().is_ok() { "schedulerId" } else { "job" }] = json!(job);
        }
        None if subject.len() == 32 && subject.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            within["jobId"] = json!(subject);
        }
        None => within["schedulerId"] = json!(subject),
    }
    let answer = client.query(QUERY, json!({ "filter": within }))?;
    let attempts = cell::items(&answer["attempts"]["nodes"]);
    let Some(latest) = attempts.first() else {
        return job.map_or(Ok(None), |job| bail!("the task has no job {job:?}; `gridscope jobs --task` lists them"));
    };
    if let Some(other) = attempts.iter().find(|attempt| attempt["jobId"] != latest["jobId"]) {
        let [id, user, scheduler] = ["jobId", "user", "scheduler"].map(|key| cell::text(&other[key]));
        let submitted = cell::time(&other["submitted"]);
        output::note(format!(
            "note: this is the latest of several such jobs. The one before ({user} on {scheduler}, {submitted}) is {id}"
        ));
    }
    Ok(Some(cell::text(&latest["jobId"])))
}

fn explain_job(client: &mut Client, id: &str) -> anyhow::Result<Value> {
    let query = format!(
        "query($id: String!) {{ job(id: $id) {{ {} attempts {{ task job schedulerId user state stale lost retry exitCode signal site
            host started ended wallSeconds cpuEfficiency memoryBytes estimated probe logs {{ kind location }} }} }} }}", fields(1));
    let job = with_causes_inline(client.query(&query, json!({ "id": id }))?["job"].take());
    let last = cell::items(&job["attempts"]).last().context("the job has just been withdrawn")?;
    let about = ["task", "job", "schedulerId", "user", "state", "stale", "lost"].map(|key| (key, last[key].clone()));
    Ok(about.into_iter().chain(["causes", "incidents", "attempts"].map(|key| (key, job[key].clone()))).collect())
}

fn render(answer: &Value) -> String {
    let text = |key: &str| cell::text(&answer[key]);
    let attempts = cell::items(&answer["attempts"]);
    let is_job = !attempts.is_empty();
    let mut out = match is_job {
        true if answer["job"] == answer["schedulerId"] => format!("Job {} of task {}", text("job"), text("task")),
        true => format!("Job {} ({}) of task {}", text("job"), text("schedulerId"), text("task")),
        false => format!("Task {} with {}", text("task"), counted(answer["size"].as_u64().unwrap_or(0), "job")),
    };
    out += &format!(", by {}: {}\n", text("user"), cell::state(answer));

    out.extend(answer["note"].as_str().map(|note| wrapped("", note)));
    let causes = cell::items(&answer["causes"]);
    if causes.is_empty() {
        out += "Nothing has failed, been held or been kept waiting.\n";
    }
    out += &verdicts(answer);
    for cause in causes.iter().take(SHOWN_CAUSES) {
        out += &format!("\n{}", render_cause(cause, is_job));
    }
    if causes.iter().any(|cause| cause["kind"] == "manager") || !answer["note"].is_null() {
        out.extend(
            cell::items(&answer["logs"])
                .iter()
                .map(|log| format!("\nDAGMan's log: {}\n", cell::text(&log["location"]))),
        );
    }
    if causes.len() > SHOWN_CAUSES {
        out += &format!(
            "\n{} left out; --format json has all.\n",
            counted((causes.len() - SHOWN_CAUSES) as u64, "smaller cause")
        );
    }
    out.extend(Some(advice(answer)).filter(|advice| !advice.is_empty()).map(|advice| format!("\n{advice}")));
    if attempts.len() > 1 {
        out += &format!("\n{}", table(&super::jobs::attempt_columns(), attempts));
    }
    out
}

/// `the site T2_X`, `likely the input`
fn culprit(cause: &Value) -> String {
    let blame = serde_json::from_value(cause["blame"].clone()).unwrap_or(Blame::Unknown);
    let who = match (blame, cause["site"].as_str(), cause["host"].as_str()) {
        (Blame::Site, Some(site), _) => format!("the site {}", cell::safe(site)),
        (Blame::Node, _, Some(host)) => format!("the machine {}", cell::safe(host)),
        _ => gridscope_insight::culprit(blame).into(),
    };
    if cause["confidence"] == "likely" { format!("likely {who}") } else { who }
}

/// Who is at fault, in a line, and the incidents that it is part of.
pub fn verdicts(answer: &Value) -> String {
    let mut culprits: Vec<(String, u64)> = Vec::new();
    for cause in cell::items(&answer["causes"]).iter().filter(|cause| !cause["evidence"].is_null()) {
        let (who, attempts) = (culprit(cause), cause["attempts"].as_u64().unwrap_or(0));
        match culprits.iter_mut().find(|(known, _)| *known == who) {
            Some((_, known)) => *known += attempts,
            None => culprits.push((who, attempts)),
        }
    }
    culprits.sort_by_key(|(_, attempts)| std::cmp::Reverse(*attempts));
    let mut parts = Vec::from_iter(
        culprits.iter().take(4).map(|(who, attempts)| format!("{who}, for {}", counted(*attempts, "attempt"))),
    );
    parts.extend((culprits.len() > 4).then(|| format!("and {} more", culprits.len() - 4)));
    let lead = (!parts.is_empty()).then(|| wrapped("At fault: ", &format!("{}.", parts.join("; "))));
    let shared =
        cell::items(&answer["incidents"]).iter().map(|it| format!("It is not just you. {}", incidents::render(it)));
    lead.into_iter().chain(shared).collect()
}

/// What the task should ask for.
pub fn advice(task: &Value) -> String {
    let one = |it: &Value| {
        let text =
            Vec::from_iter(["text", "grounds", "saving"].into_iter().filter_map(|key| it[key].as_str())).join(" ");
        wrapped("Advice: ", &text) + &it["line"].as_str().map(|line| format!("{:10}{line}\n", "")).unwrap_or_default()
    };
    cell::items(&task["advice"]).iter().map(one).collect()
}

pub fn headline(cause: &Value) -> String {
    let is_current = cause["currentJobs"] != 0;
    let what = match cause["kind"].as_str() {
        Some("failure") if !cause["signal"].is_null() => format!("Signal {}: ", cause["signal"]),
        Some("failure") if !cause["alternativeCode"].is_null() => {
            format!("Exit code {} or {}: ", cause["code"], cause["alternativeCode"])
        }
        Some("failure") if !cause["code"].is_null() => format!("Exit code {}: ", cause["code"]),
        Some("failure") => "Failed: ".into(),
        Some("hold") => format!("{} (code {}): ", if is_current { "Held" } else { "Was held" }, cell::hold_code(cause)),
        Some("removal") if !cause["reason"].is_null() || cause["fault"] == true => "Removed: ".into(),
        Some("eviction") => "Evicted: ".into(),
        Some("waiting") => "Waiting: ".into(),
        _ => String::new(),
    };
    wrapped(&what, &cell::text(&cause["meaning"]))
}

fn render_cause(cause: &Value, is_job: bool) -> String {
    let count = |key: &str| cause[key].as_u64().unwrap_or(0);
    let mut lines: Vec<(&str, String)> = Vec::new();
    lines.extend((cause["fault"] == true).then(|| ("Blame", culprit(cause))));
    lines.extend(cause["evidence"].as_str().map(|_| ("Evidence", cell::text(&cause["evidence"]))));
    if !is_job && cause["kind"] != "manager" {
        let mut names: Vec<String> = cell::items(&cause["examples"])
            .iter()
            .take(SHOWN_JOBS)
            .map(|example| cell::text(&example["job"]))
            .collect();
        names.extend((count("jobs") > names.len() as u64).then(|| "...".into()));
        let jobs = match count("jobs") {
            1 => format!("job {}", names.concat()),
            jobs => format!("{} ({})", counted(jobs, "job"), names.join(", ")),
        };
        let standing = match count("currentJobs") {
            0 if count("jobs") == 1 => ", which got past it".into(),
            0 => "; all got past it".into(),
            current if current < count("jobs") => format!("; {} got past it", count("jobs") - current),
            _ => String::new(),
        };
        lines.push(("Jobs", format!("{} of {jobs}{standing}", counted(count("attempts"), "attempt"))));
    } else if count("attempts") > 1 || (count("currentJobs") == 0 && cause["kind"] != "hold") {
        lines.push((
            "Attempts",
            format!("{}{}", count("attempts"), if count("currentJobs") == 0 { ", earlier" } else { "" }),
        ));
    }
    let sites: Vec<String> = match cause["site"].as_str() {
        Some(site) => vec![cell::safe(site).into()],
        None => cell::items(&cause["sites"])
            .iter()
            .take(6)
            .map(|at| format!("{} ({})", cell::text(&at["site"]), at["attempts"]))
            .collect(),
    };
    let place: Vec<String> = cause["host"]
        .as_str()
        .map(|host| cell::safe(host).into())
        .into_iter()
        .chain((!sites.is_empty()).then(|| sites.join(", ")))
        .collect();
    lines.extend((!place.is_empty()).then(|| ("Where", place.join(" at "))));
    lines.extend(
        (!cause["latest"].is_null())
            .then(|| (if cause["kind"] == "waiting" { "Since" } else { "When" }, cell::time(&cause["latest"]))),
    );
    lines.extend((!cause["reason"].is_null()).then(|| ("Scheduler", cell::text(&cause["reason"]))));
    lines.extend(cell::items(&cause["details"]).iter().map(|detail| ("Detail", cell::text(detail))));
    if cause["fault"] == true && cause["matching"].is_null() && cause["kind"] != "manager" {
        lines.extend(
            cell::items(&cause["logs"])
                .iter()
                .map(|log| ("Log", format!("{} ({})", cell::text(&log["location"]), cell::text(&log["kind"])))),
        );
    }
    // Advice such as "release it" is wrong for a job that has moved on.
    lines.extend(
        (count("currentJobs") > 0 || (cause["fault"] == true && cause["kind"] != "hold"))
            .then(|| ("To do", cell::text(&cause["advice"]))),
    );
    let mut out = headline(cause);
    let mut previous = "";
    for (label, text) in lines {
        out += &wrapped(&format!("  {:<11}", if label == previous { "" } else { label }), &text);
        previous = label;
    }
    for remedy in cell::items(&cause["remedies"]) {
        out += &wrapped(&format!("{:13}", ""), &cell::text(&remedy["text"]));
        out.extend(cell::items(&remedy["lines"]).iter().map(|line| format!("{:15}{}\n", "", cell::text(line))));
    }
    if cause["fault"] == true && cause["matching"]["suitable"] == 0 && cause["matching"]["slots"] != 0 {
        let columns =
            [Column::number("    SLOTS", "/slots", cell::count), Column::text("REQUIREMENT", "/text", cell::text)];
        out += &table(&columns, cell::items(&cause["matching"]["clauses"]));
    }
    out
}
