//! Fetches the data of reports, within the caller's scope. [`gridscope_report`] describes and prints them.

pub mod job;
pub mod nodes;
pub mod period;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_report::description::Report;
use tokio::task::block_in_place;

use crate::query::QueryContext;
use crate::{Result, usage};

/// Returns a report as a PDF, in Base64.
pub async fn pdf(context: &QueryContext, report: &Report) -> Result<String> {
    let render = || Ok(STANDARD.encode(gridscope_report::pdf::pdf(report)?));
    context.with_report_permit(async { block_in_place(render) }).await
}

/// Returns a report with only the parts that every report has. The time zone is by default UTC.
fn blank(context: &QueryContext, time_zone: Option<String>) -> Result<Report> {
    let time_zone = time_zone.unwrap_or("UTC".into());
    usage::time_zone(&time_zone)?;
    let mut report = Report { made: context.now, time_zone, simulated: context.is_simulated(), ..Report::default() };
    if !context.is_complete() {
        report.warnings.push("Older jobs are still being loaded, so some may be missing.".into());
    }
    Ok(report)
}

/// Returns the path of a node's page.
fn node_page(site: &str, name: &str) -> String {
    let escape = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    format!("/nodes/{}?site={}", escape(name), escape(site))
}
