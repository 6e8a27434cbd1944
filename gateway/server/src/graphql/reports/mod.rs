//! Reports: what is fetched for each, under the caller's scope. `gridscope_report` describes and prints them.

pub mod job;
pub mod nodes;
pub mod period;

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_report::{description, export};
use tokio::task::block_in_place;

use super::limits::REPORT;
use super::{reads, usage};
use crate::reads::QueryContext;

/// One description, from which the web page and the PDF are both made. Its words and its order may change.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Report {
    #[graphql(flatten)]
    content: description::Report,
}

impl From<description::Report> for Report {
    fn from(content: description::Report) -> Self {
        Report { content }
    }
}

#[ComplexObject]
impl Report {
    /// It as a PDF, in Base64.
    #[graphql(complexity = "REPORT")]
    async fn pdf(&self, context: &Context<'_>) -> Result<String> {
        Ok(pdf(reads(context), &self.content).await?)
    }

    /// Its charts' lines as CSV, or for a period its usage by month, site and VO.
    #[graphql(complexity = "REPORT")]
    async fn csv(&self) -> String {
        block_in_place(|| export::csv(&self.content))
    }
}

pub async fn pdf(reads: &QueryContext, report: &description::Report) -> std::result::Result<String, String> {
    reads.in_reporting_turn(async { block_in_place(|| Ok(STANDARD.encode(gridscope_report::pdf::pdf(report)?))) }).await
}

/// With what every report says of its data.
fn blank(reads: &QueryContext, time_zone: Option<String>) -> Result<description::Report> {
    let time_zone = time_zone.unwrap_or("UTC".into());
    usage::time_zone(&time_zone)?;
    let warnings = Vec::from_iter(
        (!reads.is_complete()).then(|| "Older jobs are still being loaded, so some may be missing.".into()),
    );
    Ok(description::Report {
        made: reads.now,
        time_zone,
        simulated: reads.gateway.simulation.is_some(),
        warnings,
        ..Default::default()
    })
}

/// A name as part of a page's address.
fn escaped(name: &str) -> String {
    let part = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    name.bytes().map(part).collect()
}

fn node_page(site: &str, name: &str) -> String {
    format!("/nodes/{}?site={}", escaped(name), escaped(site))
}
