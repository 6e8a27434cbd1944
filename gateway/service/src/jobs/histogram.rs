//! How a numeric field is distributed over attempts.

use std::sync::Arc;

use gridscope_report::plots;
use gridscope_report::plots::Drawing;
use gridscope_schema::field::Field;
use gridscope_store::group_type;
use gridscope_store::query::{Filter, Metric};

use super::filter::stored_per_unit;
use crate::Result;
use crate::query::anonymous::HistogramBin;
use crate::query::{CallerScope, QueryContext};

const MAX_BINS: i64 = 30;
const DAY: i64 = 86_400;
const TIME_WIDTHS: [i64; 15] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
const ROOFLINE_STEPS_PER_DECADE: f64 = 6.0;

/// The attempts whose value is from `min` to `max`, inclusive.
#[derive(Debug, PartialEq)]
pub struct Bin {
    pub min: f64,
    /// `None` for a last bin that takes all larger values.
    pub max: Option<f64>,
    pub count: u64,
}

/// Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `min`.
fn round_up(min: i64) -> i64 {
    let mut round_numbers = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10i64.pow(power)));
    round_numbers.find(|number| *number >= min).unwrap_or(min)
}

/// Returns the narrowest bin width of at least `min` that is round in the field's unit.
fn bin_width(field: Field, min: i64) -> i64 {
    match field {
        Field::MemoryBytes | Field::MeasuredMemoryBytes | Field::GpuMemoryBytes => {
            (min as u64).next_power_of_two() as i64
        }
        Field::WallSeconds | Field::WaitSeconds => {
            TIME_WIDTHS.into_iter().find(|width| *width >= min).unwrap_or_else(|| round_up(min / DAY + 1) * DAY)
        }
        _ => round_up(min),
    }
}

/// Returns the nearest-rank 99th percentile, from the count of each value in ascending order.
fn percentile_99(counts: &[HistogramBin]) -> Option<i64> {
    let rank = (counts.iter().map(|value| value.count).sum::<u64>() * 99).div_ceil(100);
    let mut reached = 0;
    let has_rank = |value: &&HistogramBin| {
        reached += value.count;
        reached >= rank
    };
    counts.iter().find(has_rank).map(|value| value.start)
}

/// Returns bins of equal width from 0 to the 99th percentile, and one more bin for the outliers.
pub async fn bins(context: &QueryContext, field: Field, attempts: Filter) -> Result<Vec<Bin>> {
    let queries = context.scoped(CallerScope::Visible).anonymous();
    let rows = attempts.and(Filter::Between(field, 0, i64::MAX));
    // These fields have few values, and the store's summaries count the attempts with each value.
    let value_counts = match field {
        Field::Cpus | Field::Gpus | Field::Nodes => Some(queries.histogram(rows.clone(), field, 1).await?),
        _ => None,
    };
    let p99 = match &value_counts {
        Some(counts) => percentile_99(counts),
        None => queries.metric(rows.clone(), Metric::Percentile(field, 99)).await?.map(|p99| p99 as i64),
    };
    let Some(p99) = p99 else { return Ok(Vec::new()) };
    let width = bin_width(field, p99 / MAX_BINS + 1);
    let scale = stored_per_unit(field);
    let empty_bin = |index: i64| Bin {
        min: (index * width) as f64 / scale,
        max: Some(((index + 1) * width - 1) as f64 / scale),
        count: 0,
    };
    let mut bins = Vec::from_iter((0..=p99 / width).map(empty_bin));
    let end = bins.len() as i64 * width;
    let (counts, mut outliers) = match value_counts {
        Some(counts) => (counts, 0),
        None => (
            queries.histogram(rows.clone().and(Filter::Between(field, 0, end - 1)), field, width).await?,
            queries.count(rows.and(Filter::Between(field, end, i64::MAX))).await?,
        ),
    };
    for HistogramBin { start, count } in counts {
        *bins.get_mut((start / width) as usize).map_or(&mut outliers, |bin| &mut bin.count) += count;
    }
    if outliers > 0 {
        bins.push(Bin { min: end as f64 / scale, max: None, count: outliers });
    }
    Ok(bins)
}

group_type! {
    struct RooflineCell<'a>(starts: Arc<[i64]>) {
        by {
            bandwidth: Option<i64> = MemoryBandwidth.Steps(starts.clone()),
            flops: Option<i64> = Flops.Steps(starts),
        }
    }
}

/// Draws the density of attempts in a roofline plot. Returns `None` if no attempt has both values.
pub async fn roofline(context: &QueryContext, attempts: Filter) -> Result<Option<Drawing>> {
    // The cells' edges go from 10^3 to 10^18.
    let starts: Arc<[i64]> =
        (18..108).map(|step| 10f64.powf(f64::from(step) / ROOFLINE_STEPS_PER_DECADE) as i64).collect();
    let rows = attempts.and(Filter::Between(Field::MemoryBandwidth, starts[0], i64::MAX)).and(Filter::Between(
        Field::Flops,
        starts[0],
        i64::MAX,
    ));
    let groups = context.aggregate(RooflineCell::query(rows, starts)).await?;
    let middle = |start: i64| start as f64 * 10f64.powf(0.5 / ROOFLINE_STEPS_PER_DECADE);
    let cells = groups.iter().filter_map(|cell| Some((middle(cell.bandwidth?), middle(cell.flops?), cell.count)));
    Ok(plots::roofline_density(&cells.collect::<Vec<_>>(), ROOFLINE_STEPS_PER_DECADE))
}
