//! `gridscope open`

use std::process::{Command, Stdio};

use clap::Args;
use gridscope_transport::client::Url;
use serde_json::json;

use crate::arguments::Target;
use crate::client::Client;
use crate::output;
use crate::output::cell;

/// How long a browser gets to read the file that leads it to the link.
const BROWSER_START: std::time::Duration = std::time::Duration::from_secs(6);

#[derive(Args)]
pub struct Arguments {
    /// Go to this task. A unique start or part of its name will do.
    task: Option<String>,
    /// Only print the link, and start no browser.
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut client = Client::for_records(&arguments.target)?;
    let mut page = String::new();
    if let Some(name) = &arguments.task {
        let id =
            client.query("query($name: String!) { task(name: $name) { id } }", json!({ "name": name }))?["task"]["id"]
                .take();
        anyhow::ensure!(id.is_string(), "no task matches {name:?}");
        page = format!("&next=/tasks/{}", cell::text(&id));
    }
    let given: Url =
        cell::text(&client.query("mutation { createLoginLink }", json!({}))?["createLoginLink"]).parse()?;
    anyhow::ensure!(client.has_server(), "no gateway is running to show the pages: start `gridscope up`");
    // The address that reached the gateway from here does so also where its own does not, as through a tunnel.
    let link = match client.url() {
        Some(url) => {
            format!("{}/login#{}{page}", url.origin().ascii_serialization(), given.fragment().unwrap_or_default())
        }
        None => format!("{given}{page}"),
    };
    output::print(&format!("{link}\n"))?;
    output::note("The link signs one browser in as you, within ten minutes. Do not pass it on.");
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if has_screen && !arguments.print {
        // Other accounts can read a command's arguments, so the browser is given a private file that leads there.
        let name = format!("gridscope-open-{}.html", std::process::id());
        let path = std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(name);
        let page = format!("<!doctype html><meta http-equiv=refresh content=\"0;url={}\">", link.replace('&', "&amp;"));
        let Ok(mut file) = std::fs::File::create_new(&path) else { return Ok(()) };
        let browse = |()| Command::new("xdg-open").arg(&path).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        if std::io::Write::write_all(&mut file, page.as_bytes()).and_then(browse).is_ok() {
            std::thread::sleep(BROWSER_START);
        }
        _ = std::fs::remove_file(&path);
    }
    Ok(())
}
