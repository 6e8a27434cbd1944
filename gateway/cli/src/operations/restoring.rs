//! `gridscope restore`, and `import` of an export.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use gridscope_agent::sources::files::input;
use gridscope_runtime::format::{count, counted};
use gridscope_server::data_folder::{DEFAULT, DataFolder};
use gridscope_service::maintenance::{Cursor, FORMAT, Operation};
use serde_json::Value;

use super::saving::is_backed_up;
use super::{END, FILE, HEADER, Place, Tally};
use crate::client::Client;
use crate::queries::{CountJobs, count_jobs};

const BYTES_AT_ONCE: usize = 4 << 20;
const LONGEST_LINE: u64 = 64 << 20;

#[derive(Args)]
pub struct Arguments {
    /// What `gridscope backup` wrote. - is standard input.
    file: PathBuf,
    /// Also restore tokens, invitations and subscriptions. A new store cannot know which were revoked after the backup.
    #[arg(long)]
    with_tokens: bool,
    #[command(flatten)]
    place: Place,
}

/// Whether the line is an object that begins with this member.
fn begins_with(line: &[u8], member: &str) -> bool {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
    line.strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(format!("\"{member}\"").as_bytes()))
}

/// It leaves standard input unread. Other streams cannot be looked at, and count as no export.
pub fn is_export(path: &Path) -> bool {
    let has_header = |source: &mut dyn Read| {
        let mut start = Vec::new();
        _ = input::decoded(source).and_then(|text| text.take(100).read_to_end(&mut start));
        begins_with(&start, HEADER)
    };
    if path == Path::new(input::STANDARD_INPUT) {
        return io::stdin().lock().fill_buf().is_ok_and(|mut start| has_header(&mut start));
    }
    path.is_file() && input::open(path).is_ok_and(|mut file| has_header(&mut file))
}

fn member(line: &[u8], name: &str) -> Value {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut object: Value = serde_json::from_slice(line).unwrap_or_default();
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// An export whose first line has been read.
pub struct Saved {
    name: String,
    text: BufReader<Box<dyn Read>>,
    made: String,
}

impl Saved {
    pub fn open(path: &Path) -> anyhow::Result<Saved> {
        let name =
            if path == Path::new(input::STANDARD_INPUT) { "standard input".into() } else { path.display().to_string() };
        let (mut first, unreadable) = (Vec::new(), || format!("cannot read {name}"));
        let mut text =
            BufReader::with_capacity(1 << 20, input::open(path).and_then(input::decoded).with_context(unreadable)?);
        (&mut text).take(10_000).read_until(b'\n', &mut first).with_context(unreadable)?;
        let header = member(&first, HEADER);
        match header["format"].as_u64() {
            None => {
                bail!("{name}: line 1 is not that of a gridscope backup or export, which has one JSON object a line")
            }
            Some(format) if format > FORMAT => bail!("{name} has format {format}, which needs a newer gridscope"),
            Some(_) if header["simulated"] == true => {
                bail!("{name} holds the demo's simulated jobs, which no store takes")
            }
            Some(_) => Ok(Saved { made: header["made"].as_str().unwrap_or_default().into(), name, text }),
        }
    }

    /// Without `files`, a backup's files are passed over.
    pub fn merge(
        mut self,
        client: &mut Client,
        files: Option<&Files>,
        with_tokens: bool,
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let place = format!("{}: ", self.name);
        let (mut lines, mut first_line, mut number, mut line) = (String::new(), 2, 1, Vec::new());
        let (mut records, mut expected, mut is_over) = (1, None, false);
        let mut cursor = Cursor::default();
        while !is_over {
            line.clear();
            number += 1;
            match (&mut self.text).take(LONGEST_LINE).read_until(b'\n', &mut line) {
                Ok(0) => is_over = true,
                Ok(length) if length as u64 == LONGEST_LINE => {
                    tally.problem(&format!("{place}line {number}: it is longer than {} MiB", LONGEST_LINE >> 20));
                    is_over = self.text.skip_until(b'\n').is_err();
                }
                Ok(_) if begins_with(&line, END) => expected = member(&line, END)["lines"].as_u64(),
                Ok(_) if begins_with(&line, FILE) => {
                    let restored = files.map_or(Ok(()), |files| restore_file(files, &member(&line, FILE), tally));
                    restored.unwrap_or_else(|error| tally.problem(&format!("{place}line {number}: {error:#}")));
                }
                Ok(_) => match std::str::from_utf8(&line) {
                    Ok(text) => lines += text.trim_end(),
                    Err(_) => tally.problem(&format!("{place}line {number}: it is not UTF-8")),
                },
                Err(error) => {
                    tally.problem(&format!("{place}line {number}: {error}"));
                    is_over = true;
                }
            }
            records += u64::from(!line.trim_ascii().is_empty());
            lines.push('\n');
            if is_over || lines.len() >= BYTES_AT_ONCE {
                let operation = Operation::Restore { lines: std::mem::take(&mut lines), first_line, with_tokens };
                let outcome = client.run_operation_step(&operation, cursor)?;
                tally.add(&outcome, &place);
                cursor = outcome.next.unwrap_or_default();
                first_line = number + 1;
            }
        }
        match expected {
            None => tally.problem(&format!(
                "{place}it is cut off after {}, and all later records are missing",
                counted(records, "line")
            )),
            Some(lines) if lines != records => {
                tally.say(format!("{place}it was written with {} lines, and has {}", count(lines), count(records)))
            }
            Some(_) => {}
        }
        if tally.get("renames") > 0 {
            Tally::of(client, &Operation::Rename(None), &mut |_| Ok(()))?;
        }
        // The store may still have what was erased where this export was made, or one whose restore was killed.
        if tally.get("erasures") > 0 {
            Tally::of(client, &Operation::Erase { names: Vec::new(), is_dry_run: false }, &mut |_| Ok(()))?;
        }
        if tally.get("removedJobs") > 0 {
            let jobs = counted(tally.get("removedJobs"), "job");
            tally.say(format!(
                "{place}it has {jobs} of this store as expired or erased, and only their usage is left here too"
            ));
        }
        if tally.get("withdrawnJobsLeftOut") > 0 {
            let jobs = counted(tally.get("withdrawnJobsLeftOut"), "job");
            tally.say(format!("{place}left out {jobs} of imports or origins that have been withdrawn since"));
        }
        if tally.get("withdrawnJobs") > 0 {
            let jobs = counted(tally.get("withdrawnJobs"), "job");
            tally.say(format!("{place}it has imports or origins as withdrawn, so {jobs} of this store went too"));
        }
        client.refresh()
    }
}

/// Where a backup's files go.
pub struct Files<'a> {
    folder: &'a DataFolder,
    /// Its store has jobs of its own, which the backup's retention must not take.
    is_in_use: bool,
}

/// Settings that cannot be read may be a later release's.
fn may_expire_records(settings: &[u8]) -> bool {
    let text = gridscope_agent::sources::files::input::decoded(settings).and_then(std::io::read_to_string);
    let settings = text.ok().and_then(|text| gridscope_runtime::settings::parse::<Value>(&text).ok());
    settings.is_none_or(|all| all["retention"].as_object().is_some_and(|limits| !limits.is_empty()))
}

/// One that the folder has already stays.
fn restore_file(Files { folder, is_in_use }: &Files, file: &Value, tally: &mut Tally) -> anyhow::Result<()> {
    let name = file["name"].as_str().filter(|name| is_backed_up(name)).context("it names no file that a backup has")?;
    let content = STANDARD.decode(file["base64"].as_str().context("it has no content")?)?;
    let path = folder.0.join(name);
    if let Ok(own) = fs::read(&path) {
        if own != content && name != "settings-revision.json" {
            tally.say(format!(
                "{} differs from the backup's, and stays: remove it and restore again to have that",
                path.display()
            ));
        }
        return Ok(());
    }
    let has_retention = name == "gridscope.toml" && may_expire_records(&content);
    let is_set_aside = has_retention && *is_in_use;
    let (draft, path) =
        (path.with_extension("partial"), if is_set_aside { path.with_extension("toml.restored") } else { path });
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(&folder.0))?;
        fs::write(&draft, content)?;
        fs::rename(&draft, &path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    let caution = match (has_retention, is_set_aside) {
        (_, true) => {
            ". Its [retention] would expire this store's own jobs too: rename it gridscope.toml if that is meant"
        }
        (true, _) => ", by whose [retention] records will expire",
        _ => "",
    };
    tally.say(format!("restored {}{caution}", path.display()));
    *tally.counts.entry("files".into()).or_default() += 1;
    Ok(())
}

pub fn restore(Arguments { file, with_tokens, place }: &Arguments) -> anyhow::Result<ExitCode> {
    let (saved, folder) = (Saved::open(file)?, DataFolder::or_default(place.data.as_deref(), DEFAULT)?);
    anyhow::ensure!(!folder.is_simulated(), "{} holds the demo's jobs: give another --data folder", folder.0.display());
    folder.create()?;
    let (mut client, mut tally, made) = (Client::for_folder(folder.clone()), Tally::new(), saved.made.clone());
    // A store that cannot be opened is refused before any file is written.
    client.refresh()?;
    let is_in_use = client.query::<CountJobs>(count_jobs::Variables)?.data.jobs.total_count != 0;
    saved.merge(&mut client, Some(&Files { folder: &folder, is_in_use }), *with_tokens, &mut tally)?;
    if tally.get("tokensLeftOut") + tally.get("subscriptionsLeftOut") > 0 {
        tally.say(format!(
            "this store cannot know whether what was left out has been revoked since {made}. If you know, restore again \
             with --with-tokens, and revoke what was"
        ));
    }
    if tally.get("files") > 0 && client.has_server() {
        tally.say("restart the gateway, so that it reads the restored files".into());
    }
    let rows = [
        ("jobs", "jobs read"),
        ("newJobs", "of them new; this store has the others, or they have expired or been erased"),
        ("series", "pieces of series"),
        ("files", "files"),
        ("tokens", "tokens and invitations"),
        ("tokensLeftOut", "tokens and invitations left out"),
        ("subscriptions", "subscriptions"),
        ("subscriptionsLeftOut", "subscriptions left out"),
    ];
    tally.print(place.output.format, &format!("Restored from {made}:"), &rows.map(|(name, words)| (name, words.into())))
}
