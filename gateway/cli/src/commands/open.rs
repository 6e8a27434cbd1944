//! `gridscope open`

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use gridscope_transport::client::Url;

use super::lookup;
use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::cell;
use crate::queries::{CreateLoginLink, JobFilter, create_login_link};

/// How long a browser gets to read the redirect file before the file is deleted.
const BROWSER_START_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Args)]
pub struct Arguments {
    /// Open this task's page. A unique prefix or substring of its name is enough.
    task: Option<String>,
    /// Print the link instead of starting a browser.
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let no_gateway = "no gateway signs this account in: start `gridscope up`, ask the admin whether the agent runs, or give --url URL";
    let mut client = Client::for_gateway(&arguments.target)?.context(no_gateway)?.without_source_note();
    let mut next_page = String::new();
    if let Some(name) = &arguments.task {
        let task = lookup::query_task(&mut client, name, JobFilter::default())?
            .with_context(|| format!("no task matches {name:?}"))?;
        next_page = format!("&next=/tasks/{}", cell::text(&task.id));
    }
    let response = client.query::<CreateLoginLink>(create_login_link::Variables)?;
    let gateway_link: Url = cell::text(&response.data.create_login_link).parse()?;
    anyhow::ensure!(client.has_server(), "no gateway is running to show the pages: start `gridscope up`");
    // The URL that this command used also works where the gateway's own address does not, as through a tunnel.
    let link = match client.url() {
        Some(url) => {
            let fragment = gateway_link.fragment().unwrap_or_default();
            format!("{}/login#{fragment}{next_page}", url.origin().ascii_serialization())
        }
        None => format!("{gateway_link}{next_page}"),
    };
    output::print(&format!("{link}\n"))?;
    output::note("The link signs one browser in as you, within ten minutes. Do not pass it on.");
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if has_display && !arguments.print {
        open_in_browser(&link);
    }
    Ok(())
}

/// Starts a browser on the link, and ignores any failure.
///
/// Other accounts can read a process's arguments, so the browser gets a private file that redirects to the link.
fn open_in_browser(link: &str) {
    let file_name = format!("gridscope-open-{}.html", std::process::id());
    let path = std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(file_name);
    let html = format!("<!doctype html><meta http-equiv=refresh content=\"0;url={}\">", link.replace('&', "&amp;"));
    let Ok(mut file) = File::create_new(&path) else { return };
    let start_browser = || Command::new("xdg-open").arg(&path).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    if file.write_all(html.as_bytes()).is_ok() && start_browser().is_ok() {
        std::thread::sleep(BROWSER_START_TIMEOUT);
    }
    _ = std::fs::remove_file(&path);
}
