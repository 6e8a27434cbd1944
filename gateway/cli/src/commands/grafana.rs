//! `gridscope grafana`: writes the dashboards, and the files that provision Grafana with them.

use std::fs;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use gridscope_runtime::text;
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};
use gridscope_store::indexes::{Index, TIME_COLUMN};
use gridscope_transport::client::{loopback_addresses, parse_url};
use serde_json::json;
use strum::VariantArray;

use super::token::TokenOptions;
use crate::client::Client;
use crate::options::Target;
use crate::output::{cell, note};
use crate::queries::{GatewayAddress, gateway_address};

/// Stands for the gateway's address in the dashboards' links.
const URL_PLACEHOLDER: &str = "__GRIDSCOPE_URL__";
const DEFAULT_URL: &str = "http://127.0.0.1:8470";

/// Grafana runs as another account, so every file and folder without a secret is readable by all.
const PUBLIC_FOLDER_MODE: u32 = 0o755;
const PUBLIC_FILE_MODE: u32 = 0o644;
const SECRET_FILE_MODE: u32 = 0o600;

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/grafana"]
struct Dashboards;

#[derive(Args)]
pub struct Arguments {
    /// The output folder. The files in DIR/provisioning belong in Grafana's own provisioning folder.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Create a read-only token with this role, which all viewers share. By default Grafana forwards each viewer's own
    /// login.
    #[arg(long, value_name = "ROLE", value_parser = ["user", "lead", "site-admin", "manager", "support"])]
    role: Option<String>,
    #[command(flatten)]
    token_options: TokenOptions,
    /// The URL at which Grafana and its viewers reach the gateway. By default the URL that the gateway reports.
    #[arg(long, value_name = "URL")]
    gateway_url: Option<String>,
    /// The CA of the gateway's certificate, in PEM, if Grafana's host does not trust it already.
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The path of DIR/dashboards as Grafana sees it, if Grafana runs on another host or in a container.
    #[arg(long, value_name = "PATH")]
    dashboards_path: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

/// What a gateway reports about itself.
#[derive(Default)]
struct GatewayInfo {
    address: Option<String>,
    is_simulated: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { role, token_options, gateway_url, ca, dashboards_path, target, .. } = arguments;
    ensure!(Dashboards::iter().next().is_some(), "this build has no dashboards: build it with the feature `web`");
    let ca_certificates = ca.as_deref().map(read_certificates).transpose()?;
    let gateway = query_gateway(target)?;
    let known_url = gateway_url.as_deref().or(gateway.address.as_deref()).or(target.url.as_deref());
    let url = parse_url(known_url.unwrap_or(DEFAULT_URL))?;
    if url.scheme() == "http" && loopback_addresses(&url).is_err() {
        note(format!("warning: Grafana will send credentials to {url} in the clear: use https"));
    }
    ensure!(dashboards_path.iter().all(|path| path.is_absolute()), "--dashboards-path must begin with /");
    let shared_token = match role {
        Some(role) => Some(token_options.create_token(&mut Client::for_admin(target)?, role, true)?),
        None => None,
    };
    let url = url.as_str().trim_end_matches('/');
    let folder = std::path::absolute(&arguments.folder)?;

    write_dashboards(&folder.join("dashboards"), url)?;
    let dashboards_path = dashboards_path.clone().unwrap_or_else(|| folder.join("dashboards"));
    let folder_title = if gateway.is_simulated { "gridscope (simulated)" } else { "gridscope" };
    let provider = provider_yaml(&dashboards_path, folder_title);
    write_file(&folder.join("provisioning/dashboards/gridscope.yaml"), &provider, PUBLIC_FILE_MODE)?;
    let secret = shared_token.as_ref().map(|token| token.token.as_str());
    let data_sources = data_sources_yaml(url, secret, ca_certificates.as_deref());
    let data_sources_path = folder.join("provisioning/datasources/gridscope.yaml");
    let data_sources_mode = if secret.is_some() { SECRET_FILE_MODE } else { PUBLIC_FILE_MODE };
    write_file(&data_sources_path, &data_sources, data_sources_mode)?;

    note(format!("Wrote {} dashboards for the gateway at {url}.", Dashboards::iter().count()));
    note(format!(
        "Copy what is in {} into Grafana's provisioning folder, and restart Grafana (12.4 or later).",
        folder.join("provisioning").display()
    ));
    note(format!("Grafana reads the dashboards from {}.\n", dashboards_path.display()));
    match role.as_ref().zip(shared_token) {
        Some((role, token)) => note(format!(
            "All viewers share one read-only token. Anyone who can sign in to that Grafana can see, whatever a dashboard \
             shows them: {}.\n{} holds the token: let only Grafana's account read it. `gridscope token --revoke {}` ends it.",
            cell::safe(&describe_access(role, token.origin.as_deref().unwrap_or_default(), token_options)),
            data_sources_path.display(),
            cell::text(&token.id)
        )),
        None => note(
            "Each viewer sees only what the gateway lets them see. For that, Grafana must sign people in with OAuth, at an \
             issuer in the gateway's auth.issuers. Otherwise run this again with --role, for a token that all viewers share.",
        ),
    }
    if known_url.is_none() {
        note("note: the gateway's address is unknown, so the default is used; set another with --gateway-url");
    }
    Ok(())
}

/// Returns only the certificates of a PEM file. The file may also hold a private key, as the gateway's self-signed
/// file does, and Grafana must not get the key.
fn read_certificates(path: &Path) -> anyhow::Result<String> {
    let pem = text::read_file(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut certificates = Vec::new();
    for block in pem.split_inclusive("-----END CERTIFICATE-----") {
        if block.ends_with("CERTIFICATE-----")
            && let Some(start) = block.rfind("-----BEGIN CERTIFICATE-----")
        {
            certificates.push(&block[start..]);
        }
    }
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(certificates.join("\n") + "\n")
}

/// Queries the gateway that the options name, or the default gateway. Returns the defaults if there is neither.
fn query_gateway(target: &Target) -> anyhow::Result<GatewayInfo> {
    let has_default_gateway = || {
        DataFolder::default_if_running().is_some()
            || DataFolder::given_or_default(None, DEFAULT_NAME).is_ok_and(|folder| folder.has_store().unwrap_or(false))
    };
    if target.data.is_none() && target.url.is_none() && !has_default_gateway() {
        return Ok(GatewayInfo::default());
    }
    let gateway = Client::for_admin(target)?.query::<GatewayAddress>(gateway_address::Variables)?.data;
    Ok(GatewayInfo { address: gateway.address, is_simulated: gateway.freshness.simulated })
}

/// Lists the data that the shared token can read.
fn describe_access(role: &str, origin: &str, TokenOptions { user, site, project, .. }: &TokenOptions) -> String {
    let mut parts = Vec::new();
    match role {
        "lead" => parts.push(format!("every job of {} at {origin}, whoever submitted it", project.join(", "))),
        "site-admin" => parts.push(format!("every job at or reported by {}, whoever submitted it", site.join(", "))),
        "manager" => parts.push("what each person used, hour by hour and by name, but not their jobs".into()),
        "support" => parts.push("every job of every person, with their names, tasks, machines and hold reasons".into()),
        _ => {}
    }
    if let Some(user) = user {
        parts.push(format!("every job of the account {user} at {origin}"));
    }
    parts.push("every site's capacity".into());
    parts.join("; ")
}

/// Returns the provisioning file with one data source for each index.
fn data_sources_yaml(url: &str, token: Option<&str>, ca_certificates: Option<&str>) -> String {
    let url = yaml_string(&format!("{url}/es"));
    let authentication = if token.is_some() { "httpHeaderName1: Authorization" } else { "oauthPassThru: true" };
    let use_ca = if ca_certificates.is_some() { "      tlsAuthWithCACert: true\n" } else { "" };

    let mut secrets = String::new();
    if let Some(token) = token {
        secrets += &format!("      httpHeaderValue1: {}\n", yaml_string(&format!("Bearer {token}")));
    }
    if let Some(certificates) = ca_certificates {
        secrets += &format!("      tlsCACert: {}\n", yaml_string(certificates));
    }
    if !secrets.is_empty() {
        secrets.insert_str(0, "    secureJsonData:\n");
    }

    let mut yaml = String::from("apiVersion: 1\ndatasources:\n");
    for index in Index::VARIANTS {
        let name = format!("gridscope-{}", index.suffix());
        let min_interval = match index {
            Index::Usage | Index::Capacity => "1h",
            Index::Nodes | Index::Gpus => "5m",
            _ => "1m",
        };
        yaml += &format!(
            "  - name: {name}\n    uid: {name}\n    type: elasticsearch\n    access: proxy\n    url: {url}\n    jsonData:\n      \
             index: {name}\n      timeField: \"{TIME_COLUMN}\"\n      timeInterval: {min_interval}\n      \
             {authentication}\n{use_ca}{secrets}"
        );
    }
    yaml
}

/// Returns the provisioning file that makes Grafana load the dashboards.
fn provider_yaml(dashboards_path: &Path, folder_title: &str) -> String {
    let path = yaml_string(&dashboards_path.to_string_lossy());
    format!(
        "apiVersion: 1\nproviders:\n  - name: gridscope\n    folder: {folder_title}\n    type: file\n    options:\n      path: {path}\n"
    )
}

/// Quotes text as a JSON string, which is valid YAML. Doubles each `$`, or Grafana would take `$NAME` from its
/// environment.
fn yaml_string(text: &str) -> String {
    json!(text.replace('$', "$$")).to_string()
}

fn write_dashboards(folder: &Path, gateway_url: &str) -> anyhow::Result<()> {
    for name in Dashboards::iter() {
        let json = Dashboards::get(&name).map(|file| text::decode(&file.data).replace(URL_PLACEHOLDER, gateway_url));
        write_file(&folder.join(&*name), &json.unwrap_or_default(), PUBLIC_FILE_MODE)?;
    }
    Ok(())
}

fn write_file(path: &Path, contents: &str, mode: u32) -> anyhow::Result<()> {
    let write = || {
        create_parent_folders(path)?;
        // A new inode keeps a process that has the old file open from reading the new contents.
        _ = fs::remove_file(path);
        let mut file = fs::File::create_new(path)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(contents.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Creates the missing folders above `path`, readable by all despite the umask.
fn create_parent_folders(path: &Path) -> std::io::Result<()> {
    if let Some(parent) = path.parent()
        && !parent.is_dir()
    {
        create_parent_folders(parent)?;
        fs::create_dir(parent)?;
        fs::set_permissions(parent, Permissions::from_mode(PUBLIC_FOLDER_MODE))?;
    }
    Ok(())
}
