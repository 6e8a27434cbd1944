//! `gridscope grafana`: writes the dashboards, and the files that provision Grafana with them.

use std::fs;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gridscope_store::indexes::{Index, TIME};
use gridscope_transport::client::{loopback_addresses, parse_url};
use serde_json::{Value, json};
use strum::VariantArray;

use super::token::Limits;
use crate::arguments::Target;
use crate::client::Client;
use crate::data_folder::{DEFAULT, DataFolder};
use crate::output::{cell, note};

/// Stands for the gateway's address in the dashboards' links.
const PLACEHOLDER: &str = "__GRIDSCOPE_URL__";
const USUAL_URL: &str = "http://127.0.0.1:8470";

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/grafana"]
struct Dashboards;

#[derive(Args)]
pub struct Arguments {
    /// Where to write. Its folder `provisioning` is for Grafana's of that name.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Make a read-only token of this role, which all viewers share. Without it, each viewer's own login is passed on.
    #[arg(long, value_name = "ROLE", value_parser = ["user", "lead", "site-admin", "manager", "support"])]
    role: Option<String>,
    #[command(flatten)]
    limits: Limits,
    /// The gateway's address as Grafana and its viewers reach it. By default, the one that the gateway gives.
    #[arg(long, value_name = "URL")]
    gateway_url: Option<String>,
    /// The CA of the gateway's certificate, in PEM, if Grafana's host does not trust it already.
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Where Grafana will find DIR/dashboards, if it runs on another host or in a container.
    #[arg(long, value_name = "PATH")]
    dashboards_path: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

/// JSON's strings are YAML's too. Grafana would take `$NAME` from its environment.
fn quoted(text: &str) -> String {
    json!(text.replace('$', "$$")).to_string()
}

fn data_sources(url: &str, token: Option<&str>, ca: Option<&str>) -> String {
    let login = if token.is_some() { "httpHeaderName1: Authorization" } else { "oauthPassThru: true" };
    let trust = if ca.is_some() { "      tlsAuthWithCACert: true\n" } else { "" };
    let secrets =
        [("httpHeaderValue1", token.map(|token| format!("Bearer {token}"))), ("tlsCACert", ca.map(String::from))];
    let mut secrets: String = secrets
        .iter()
        .filter_map(|(name, value)| Some(format!("      {name}: {}\n", quoted(value.as_ref()?))))
        .collect();
    secrets.insert_str(0, if secrets.is_empty() { "" } else { "    secureJsonData:\n" });
    let source = |index: &Index| {
        let (name, url) = (format!("gridscope-{}", index.suffix()), quoted(&format!("{url}/es")));
        let finest = match index {
            Index::Usage | Index::Capacity => "1h",
            Index::Nodes | Index::Gpus => "5m",
            _ => "1m",
        };
        format!(
            "  - name: {name}\n    uid: {name}\n    type: elasticsearch\n    access: proxy\n    url: {url}\n    jsonData:\n      \
             index: {name}\n      timeField: \"{TIME}\"\n      timeInterval: {finest}\n      {login}\n{trust}{secrets}"
        )
    };
    format!("apiVersion: 1\ndatasources:\n{}", Index::VARIANTS.iter().map(source).collect::<String>())
}

fn provider(path: &Path, title: &str) -> String {
    let path = quoted(&path.to_string_lossy());
    format!(
        "apiVersion: 1\nproviders:\n  - name: gridscope\n    folder: {title}\n    type: file\n    options:\n      path: {path}\n"
    )
}

/// Grafana runs as another account, so what holds no secret is for all to read.
fn make_folder(path: &Path) -> std::io::Result<()> {
    if !path.is_dir() {
        path.parent().map(make_folder).transpose()?;
        fs::create_dir(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn write(path: &Path, text: &str, is_secret: bool) -> anyhow::Result<()> {
    let write = || {
        path.parent().map(make_folder).transpose()?;
        // Whoever has the old file open must not be able to read the new one.
        _ = fs::remove_file(path);
        let mut file = fs::File::create_new(path)?;
        file.set_permissions(Permissions::from_mode(if is_secret { 0o600 } else { 0o644 }))?;
        file.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn audience(role: &str, Limits { origin, user, site, project, .. }: &Limits) -> String {
    let own = user.as_ref().map(|user| format!("every job of the account {user} at {origin}"));
    let of_role = match role {
        "lead" => Some(format!("every job of {} at {origin}, whoever submitted it", project.join(", "))),
        "site-admin" => Some(format!("every job at or reported by {}, whoever submitted it", site.join(", "))),
        "manager" => Some("what each person used, hour by hour and by name, but not their jobs".into()),
        "support" => Some("every job of every person, with their names, tasks, machines and hold reasons".into()),
        _ => None,
    };
    Vec::from_iter(of_role.into_iter().chain(own).chain(["every site's capacity".into()])).join("; ")
}

/// What the gateway says of itself, if there is one to ask.
fn about_gateway(target: &Target) -> anyhow::Result<Value> {
    let has_default = || {
        DataFolder::running_by_default().is_some()
            || DataFolder::or_default(None, DEFAULT).is_ok_and(|it| it.has_store().unwrap_or(false))
    };
    if target.data.is_none() && target.url.is_none() && !has_default() {
        return Ok(Value::Null);
    }
    Client::for_admin(target)?.query("{ address freshness { simulated } }", json!({}))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { role, limits, gateway_url, ca, dashboards_path, target, .. } = arguments;
    anyhow::ensure!(
        Dashboards::iter().next().is_some(),
        "this build has no dashboards: build it with the feature `web`"
    );
    let read_ca = |path: &PathBuf| {
        let pem = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A file that also holds a key, as the self-signed one does, must not give that away.
        let blocks =
            pem.split_inclusive("-----END CERTIFICATE-----").filter(|block| block.ends_with("CERTIFICATE-----"));
        let certificates: Vec<&str> =
            blocks.filter_map(|block| Some(&block[block.rfind("-----BEGIN CERTIFICATE-----")?..])).collect();
        anyhow::ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", path.display());
        Ok(certificates.join("\n") + "\n")
    };
    let (ca, gateway) = (ca.as_ref().map(read_ca).transpose()?, about_gateway(target)?);
    let known = gateway_url.as_deref().or(gateway["address"].as_str()).or(target.url.as_deref());
    let url = parse_url(known.unwrap_or(USUAL_URL))?;
    if url.scheme() == "http" && loopback_addresses(&url).is_err() {
        note(format!("warning: Grafana will send credentials to {url} in the clear: use https"));
    }
    anyhow::ensure!(dashboards_path.iter().all(|path| path.is_absolute()), "--dashboards-path must begin with /");
    let made =
        role.as_ref().map(|role| limits.create_token(&mut Client::for_admin(target)?, role, true)).transpose()?;
    let url = url.to_string();
    let (url, folder) = (url.trim_end_matches('/'), std::path::absolute(&arguments.folder)?);

    for name in Dashboards::iter() {
        let json = Dashboards::get(&name).map(|file| String::from_utf8_lossy(&file.data).replace(PLACEHOLDER, url));
        write(&folder.join("dashboards").join(&*name), &json.unwrap_or_default(), false)?;
    }
    let title = if gateway["freshness"]["simulated"] == true { "gridscope (simulated)" } else { "gridscope" };
    let path = dashboards_path.clone().unwrap_or_else(|| folder.join("dashboards"));
    write(&folder.join("provisioning/dashboards/gridscope.yaml"), &provider(&path, title), false)?;
    let sources = folder.join("provisioning/datasources/gridscope.yaml");
    write(
        &sources,
        &data_sources(url, made.as_ref().and_then(|made| made["token"].as_str()), ca.as_deref()),
        made.is_some(),
    )?;

    let count = Dashboards::iter().count();
    note(format!("Wrote {count} dashboards for the gateway at {url}."));
    note(format!(
        "Copy what is in {} into Grafana's provisioning folder, and restart Grafana (12.4 or later).",
        folder.join("provisioning").display()
    ));
    note(format!("Grafana reads the dashboards from {}.\n", path.display()));
    match role.as_ref().zip(made) {
        Some((role, made)) => note(format!(
            "All viewers share one read-only token. Anyone who can sign in to that Grafana can see, whatever a dashboard \
             shows them: {}.\n{} holds the token: let only Grafana's account read it. `gridscope token --revoke {}` ends it.",
            cell::safe(&audience(role, limits)),
            sources.display(),
            cell::text(&made["id"])
        )),
        None => note(
            "Each viewer sees only what the gateway lets them see. For that, Grafana must sign people in with OAuth, at an \
             issuer in the gateway's auth.issuers. Otherwise run this again with --role, for a token that all viewers share.",
        ),
    }
    if known.is_none() {
        note("note: no gateway has given its address, so the usual one is taken; --gateway-url names another");
    }
    Ok(())
}
