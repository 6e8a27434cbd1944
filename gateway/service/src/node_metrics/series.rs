//! Downsamples the series of one or more hosts for a response.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_insight::downsampling::{Bin, Downsampler};
use gridscope_insight::job_metrics::unit_series;
use gridscope_schema::series::{Chunk, Part, TimeSeries};
use gridscope_schema::{UnixSeconds, metrics};

use crate::Result;

const MAX_POINTS_PER_SERIES: usize = 10_000;
const MAX_POINTS_IN_ALL: usize = 1_000_000;

/// What each series of a metric stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeriesBy {
    /// All nodes or all GPUs of a job together.
    Job,
    Node,
    Socket,
    Core,
    Gpu,
    Device,
}

pub struct SeriesRequest {
    /// By default all metrics.
    pub metrics: Option<Vec<String>>,
    pub by: SeriesBy,
    /// Some of an attempt's hosts. By default all.
    pub hosts: Option<Vec<String>>,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    pub max_points: usize,
}

pub struct Series {
    pub metric: String,
    /// `None` for the series of a whole job.
    pub host: Option<String>,
    /// The id of the socket, core, GPU or device.
    pub part: Option<String>,
    /// Whether the series is of a whole node, on which other jobs may have run too.
    pub is_shared: bool,
    /// The highest value that the metric can reach.
    pub limit: Option<f64>,
    pub bins: Vec<Bin>,
}

/// Series are sorted by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesName {
    metric_rank: usize,
    metric: String,
    host: Option<String>,
    /// The length of the part's id, so that core 9 sorts before core 10.
    part_length: Option<usize>,
    part: Option<String>,
}

struct PartialSeries {
    downsampler: Downsampler,
    is_shared: bool,
    limit: Option<f64>,
}

/// Builds a response's series from one host at a time, so that memory does not grow with the number of hosts.
pub(super) struct SeriesBuilder<'a> {
    request: &'a SeriesRequest,
    span: RangeInclusive<UnixSeconds>,
    series: BTreeMap<SeriesName, PartialSeries>,
}

/// Returns a host's time series of one metric. A series of a socket, core, GPU or device comes with that part's id.
fn split(samples: &Chunk, metric: &str, by: SeriesBy) -> Vec<(Option<String>, TimeSeries)> {
    let part = match by {
        SeriesBy::Job => return unit_series(samples, metric).into_iter().map(|series| (None, series)).collect(),
        SeriesBy::Node => return samples.host_series(metric).map(|series| (None, series)).into_iter().collect(),
        SeriesBy::Socket => Part::Socket,
        SeriesBy::Core => Part::Core,
        SeriesBy::Gpu => Part::Gpu,
        SeriesBy::Device => Part::Device,
    };
    let of_part = samples.series_of(metric).filter(|(key, _)| key.part == part);
    of_part.map(|(key, series)| (Some(key.id.clone()), series.clone())).collect()
}

impl<'a> SeriesBuilder<'a> {
    pub(super) fn new(request: &'a SeriesRequest, span: RangeInclusive<UnixSeconds>) -> Result<Self> {
        if !(1..=MAX_POINTS_PER_SERIES).contains(&request.max_points) {
            return Err(format!("`points` must be from 1 to {MAX_POINTS_PER_SERIES}").into());
        }
        Ok(SeriesBuilder { request, span, series: BTreeMap::new() })
    }

    pub(super) fn add(&mut self, host: &str, mut samples: Chunk) -> Result<()> {
        samples.retain_within(&self.span);
        for metric in samples.metrics() {
            if self.request.metrics.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == metric)) {
                for (part, series) in split(&samples, metric, self.request.by) {
                    self.add_series(host, metric, part, &series);
                }
            }
        }
        if self.series.len() * self.request.max_points > MAX_POINTS_IN_ALL {
            let problem = format!(
                "the series could have more than {MAX_POINTS_IN_ALL} points: choose fewer metrics, hosts or points"
            );
            return Err(problem.into());
        }
        Ok(())
    }

    fn add_series(&mut self, host: &str, metric: &str, part: Option<String>, series: &TimeSeries) {
        let is_by_job = self.request.by == SeriesBy::Job;
        let name = SeriesName {
            metric_rank: metrics::sort_position(metric),
            metric: metric.into(),
            host: (!is_by_job).then(|| host.into()),
            part_length: part.as_ref().map(String::len),
            part,
        };
        let partial = self.series.entry(name).or_insert_with(|| PartialSeries {
            downsampler: Downsampler::new(&self.span, self.request.max_points),
            is_shared: false,
            limit: None,
        });
        if is_by_job {
            partial.downsampler.add_to_combined(series);
        } else {
            partial.downsampler.add(series);
        }
        partial.is_shared |= series.is_shared;
        partial.limit = partial.limit.into_iter().chain(series.limit).reduce(f64::max);
    }

    pub(super) fn finish(self) -> Vec<Series> {
        let finish = |(name, partial): (SeriesName, PartialSeries)| Series {
            metric: name.metric,
            host: name.host,
            part: name.part,
            is_shared: partial.is_shared,
            limit: partial.limit,
            bins: partial.downsampler.finish(),
        };
        self.series.into_iter().map(finish).collect()
    }
}
