//! How figures are spread over attempts.

use async_graphql::{Result, SimpleObject};
use gridscope_report::figures;
use gridscope_report::figures::Drawing;
use gridscope_schema::field::Field;
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric};

use super::filter::Measure;
use crate::reads::QueryContext;

const MAX_BINS: i64 = 30;
const CLOCK_WIDTHS: [i64; 15] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];

/// The attempts whose figure is from `min` to `max`, both included.
#[derive(SimpleObject)]
pub struct Bin {
    /// The least.
    min: f64,
    /// The most. Null for a last bin that takes the top hundredth, however far that reaches.
    max: Option<f64>,
    /// How many.
    count: u64,
}

/// The narrowest round width of at least `least`.
fn width(measure: Measure, least: i64) -> i64 {
    let decimal = |least: i64| {
        (0..18)
            .flat_map(|power| [1, 2, 5].map(|digit| digit * 10i64.pow(power)))
            .find(|width| *width >= least)
            .unwrap_or(least)
    };
    match measure {
        Measure::MemoryBytes | Measure::MeasuredMemoryBytes | Measure::GpuMemoryBytes => {
            (least as u64).next_power_of_two() as i64
        }
        Measure::WallSeconds | Measure::WaitSeconds => CLOCK_WIDTHS
            .into_iter()
            .find(|width| *width >= least)
            .unwrap_or_else(|| decimal(least / 86_400 + 1) * 86_400),
        _ => decimal(least),
    }
}

pub async fn bins(reads: &QueryContext, measure: Measure, rows: Filter) -> Result<Vec<Bin>> {
    let (field, scale) = measure.stored();
    let rows = rows.and(Filter::Between(field, 0, i64::MAX));
    let whole = reads.aggregate(Aggregation::new(rows.clone(), &[], &[Metric::Percentile(field, 99)])).await?;
    let Some((total, Some(top))) = whole.first().map(|all| (all.count, all.metrics[0])) else { return Ok(Vec::new()) };
    let width = width(measure, top as i64 / MAX_BINS + 1);
    let bin = |number: i64| Bin {
        min: (number * width) as f64 / scale,
        max: Some(((number + 1) * width - 1) as f64 / scale),
        count: 0,
    };
    let mut bins: Vec<Bin> = (0..=top as i64 / width).map(bin).collect();
    let end = bins.len() as i64 * width;
    let filter = rows.and(Filter::Between(field, 0, end - 1));
    let request = Aggregation { filter, group_by: vec![Dimension::Histogram(field, width)], metrics: Vec::new() };
    for bucket in reads.aggregate(request).await?.iter() {
        bins[(bucket.number(0).unwrap_or(0) / width) as usize].count = bucket.count;
    }
    let beyond = total.saturating_sub(bins.iter().map(|bin| bin.count).sum());
    bins.extend((beyond > 0).then_some(Bin { min: end as f64 / scale, max: None, count: beyond }));
    Ok(bins)
}

pub async fn roofline(reads: &QueryContext, rows: Filter) -> Result<Option<Drawing>> {
    const STEPS_A_DECADE: f64 = 6.0;
    let starts = Vec::from_iter((18..108).map(|step| 10f64.powf(f64::from(step) / STEPS_A_DECADE) as i64));
    let fields = [Field::MemoryBandwidth, Field::Flops];
    let filter = fields.iter().map(|field| Filter::Between(*field, starts[0], i64::MAX)).fold(rows, Filter::and);
    let group_by = fields.map(|field| Dimension::Steps(field, starts[..].into())).into();
    let buckets = reads.aggregate(Aggregation { filter, group_by, metrics: Vec::new() }).await?;
    let middle = |bucket: &Bucket, part| Some(bucket.number(part)? as f64 * 10f64.powf(0.5 / STEPS_A_DECADE));
    let cells = Vec::from_iter(buckets.iter().filter_map(|it| Some((middle(it, 0)?, middle(it, 1)?, it.count))));
    Ok(figures::density(&cells, STEPS_A_DECADE))
}
