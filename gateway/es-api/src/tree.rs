//! Answers a tree of aggregations. Each of them is one flat question, grouped by all the levels above it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::field::Scalar;
use gridscope_store::indexes;
use gridscope_store::indexes::ColumnType;
use http::StatusCode;
use serde_json::{Map, Value, json};

use crate::condition::Condition;
use crate::plan::{Buckets, Histogram, Level, Rank, Scale, Terms};
use crate::problem::{Problem, Result};
use crate::source::{By, Group, Key, Measure, Selection, Source, Split, Statistic};

/// In one answer, as in Elasticsearch.
const MAX_BUCKETS: usize = 65_535;

/// A bucket, with its answer so far.
struct Node {
    /// `None` if it is empty.
    key: Option<Key>,
    json: Value,
}

/// The groups within one bucket, by the last part of their key.
type Children<'a> = BTreeMap<&'a Scalar<'static>, &'a Group>;

struct Builder<'a> {
    source: &'a Source<'a>,
    buckets: usize,
}

/// Returns how many documents there are, and the `aggregations`.
pub async fn answer(source: &Source<'_>, selection: &Selection, level: &Level) -> Result<(u64, Value)> {
    let groups = source.groups(selection, &[], &measures(level)).await?;
    let mut root = [node(level, json!({}), groups.get_key_value(&Key::new()).map(|(key, group)| (key.clone(), group)))];
    Builder { source, buckets: 0 }.descend(level, selection, &[], &mut root).await?;
    let [Node { mut json, .. }] = root;
    let count = json.as_object_mut().and_then(|members| members.shift_remove("doc_count")?.as_u64());
    Ok((count.unwrap_or(0), json))
}

fn measures(level: &Level) -> Vec<Measure> {
    level.metrics.iter().flat_map(|(_, metric)| metric.measures()).collect()
}

/// A bucket with its count and its metrics.
fn node(level: &Level, mut json: Value, found: Option<(Key, &Group)>) -> Node {
    let (key, group) = found.unzip();
    let (count, mut figures) = group.map_or((0, &[][..]), |group| (group.count, &group.figures));
    json["doc_count"] = count.into();
    for (name, metric) in &level.metrics {
        json[name] = metric.answer(count, figures.split_off(..metric.measures().len()).unwrap_or_default());
    }
    Node { key, json }
}

fn children<'a>(groups: &'a BTreeMap<Key, Group>, parent: &Node) -> Children<'a> {
    let Some(start) = &parent.key else { return Children::new() };
    let within = groups.range(start.clone()..).take_while(|(key, _)| key.starts_with(start));
    within.filter_map(|(key, group)| Some((key.last()?, group))).collect()
}

fn child<'a>(parent: &Node, part: &Scalar<'static>, group: Option<&'a Group>) -> Option<(Key, &'a Group)> {
    Some(([parent.key.as_deref()?, std::slice::from_ref(part)].concat(), group?))
}

fn too_many_buckets() -> Problem {
    let reason = format!(
        "the answer would have more than {MAX_BUCKETS} buckets: take a shorter range, a longer interval or fewer terms"
    );
    Problem::new(StatusCode::BAD_REQUEST, "too_many_buckets_exception", reason)
}

impl Builder<'_> {
    fn count(&mut self, buckets: usize) -> Result<()> {
        self.buckets += buckets;
        (self.buckets <= MAX_BUCKETS).then_some(()).ok_or_else(too_many_buckets)
    }

    /// Adds the level's bucket aggregations to each of `parents`, which `splits` tell apart.
    async fn descend(
        &mut self,
        level: &Level,
        selection: &Selection,
        splits: &[Split],
        parents: &mut [Node],
    ) -> Result<()> {
        for (name, buckets, inner) in level.branches.iter().filter(|_| !parents.is_empty()).collect::<Vec<_>>() {
            let answers = match buckets {
                Buckets::Terms(terms) => Box::pin(self.terms(terms, inner, selection, splits, parents)).await?,
                Buckets::Histogram(histogram) => {
                    Box::pin(self.histogram(histogram, inner, selection, splits, parents)).await?
                }
                Buckets::Filter(condition) => {
                    Box::pin(self.filtered(condition, inner, selection, splits, parents)).await?
                }
                Buckets::Filters(labelled) => {
                    let mut families = vec![Vec::new(); parents.len()];
                    for (_, condition) in labelled {
                        let buckets = Box::pin(self.filtered(condition, inner, selection, splits, parents)).await?;
                        families.iter_mut().zip(buckets).for_each(|(family, bucket)| family.push(bucket));
                    }
                    let by_label = |family| {
                        Map::from_iter(
                            labelled.iter().map(|(label, _)| label.clone()).zip(with_pipelines(inner, family)),
                        )
                    };
                    families.into_iter().map(|family| json!({ "buckets": by_label(family) })).collect()
                }
            };
            parents.iter_mut().zip(answers).for_each(|(parent, answer)| parent.json[name] = answer);
        }
        Ok(())
    }

    /// Goes on below the buckets of all parents at once. Returns each parent's list.
    async fn complete(
        &mut self,
        inner: &Level,
        selection: &Selection,
        splits: &[Split],
        families: Vec<Vec<Node>>,
    ) -> Result<Vec<Vec<Value>>> {
        let sizes: Vec<usize> = families.iter().map(Vec::len).collect();
        let mut all: Vec<Node> = families.into_iter().flatten().collect();
        self.descend(inner, selection, splits, &mut all).await?;
        let mut answers = all.into_iter().map(|node| node.json);
        Ok(sizes.into_iter().map(|size| with_pipelines(inner, answers.by_ref().take(size).collect())).collect())
    }

    async fn filtered(
        &mut self,
        condition: &Condition,
        inner: &Level,
        selection: &Selection,
        splits: &[Split],
        parents: &[Node],
    ) -> Result<Vec<Value>> {
        self.count(parents.len())?;
        let selection = self.source.narrow(selection, condition).await?;
        let groups = self.source.groups(&selection, splits, &measures(inner)).await?;
        let found = |parent: &Node| parent.key.clone().zip(parent.key.as_ref().and_then(|key| groups.get(key)));
        let mut nodes: Vec<Node> = parents.iter().map(|parent| node(inner, json!({}), found(parent))).collect();
        self.descend(inner, &selection, splits, &mut nodes).await?;
        Ok(nodes.into_iter().map(|node| node.json).collect())
    }

    async fn terms(
        &mut self,
        terms: &Terms,
        inner: &Level,
        selection: &Selection,
        splits: &[Split],
        parents: &[Node],
    ) -> Result<Vec<Value>> {
        let split = Split::by_value(terms.column, terms.missing.clone());
        let splits = [splits, std::slice::from_ref(&split)].concat();
        let groups = self.source.groups(selection, &splits, &measures(inner)).await?;
        let mut known = BTreeMap::new();
        if terms.least_count == 0 {
            known = self.source.groups(&self.source.everything, std::slice::from_ref(&split), &[]).await?;
        }
        let (mut families, mut others, mut chosen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for parent in parents {
            let found = children(&groups, parent);
            let counted = found.iter().filter(|(_, group)| group.count >= terms.least_count).map(|(value, _)| *value);
            // Empty buckets differ only in their keys, so only the first or the last of them can be chosen.
            let unused = known.keys().flatten().filter(|value| !found.contains_key(value));
            let values: BTreeSet<&Scalar> =
                counted.chain(unused.clone().take(terms.size)).chain(unused.rev().take(terms.size)).collect();
            let bucket =
                |value| (value, node(inner, terms.key(value), child(parent, value, found.get(value).copied())));
            let mut family: Vec<(&Scalar, Node)> = Vec::new();
            for some in Vec::from_iter(values).chunks(terms.size.max(10_000)) {
                family.extend(some.iter().copied().map(bucket));
                family.sort_by(|a, b| terms.compare(a, b));
                family.truncate(terms.size);
            }
            self.count(family.len())?;
            let shown: u64 = family.iter().filter_map(|(value, _)| found.get(value)).map(|group| group.count).sum();
            others.push(found.values().map(|it| it.count).filter(|it| *it >= terms.least_count).sum::<u64>() - shown);
            chosen.extend(family.iter().map(|(value, _)| *value));
            families.push(family.into_iter().map(|(_, node)| node).collect());
        }

        // The levels below need only the documents of the chosen terms.
        let mut narrowed = None;
        if !inner.branches.is_empty() && others.iter().any(|count| *count > 0) && chosen.len() <= 1000 {
            let values = chosen.into_iter().map(|value| Condition::Is(terms.column, value.clone()));
            let wanted = Condition::Any(values.chain([Condition::Known(terms.column).negated()]).collect());
            narrowed = Some(self.source.narrow(selection, &wanted).await?);
        }
        let lists = self.complete(inner, narrowed.as_ref().unwrap_or(selection), &splits, families).await?;
        let answer = |(buckets, others)| json!({ "doc_count_error_upper_bound": 0, "sum_other_doc_count": others, "buckets": buckets });
        Ok(lists.into_iter().zip(others).map(answer).collect())
    }

    /// How to group for a histogram. A calendar's uneven steps are listed, from the first document to the last.
    async fn by(&self, histogram: &Histogram, selection: &Selection) -> Result<By> {
        let calendar = match &histogram.scale {
            Scale::Even(width) => return Ok(By::Width(*width)),
            Scale::Calendar(calendar, _) => calendar,
        };
        if let Some(width) = calendar.plain_seconds() {
            return Ok(By::Width(width));
        }
        let ends = [Statistic::Min, Statistic::Max].map(|end| (histogram.column, end));
        let all = self.source.groups(selection, &[], &ends).await?.into_values().next();
        let Some([Some(first), Some(last)]) = all.as_ref().map(|all| &all.figures[..]) else { return Ok(By::Width(1)) };
        let starts = histogram.starts((first * 1000.0) as i64, (last * 1000.0) as i64)?;
        let mut seconds: Vec<i64> = starts.into_iter().map(|start| histogram.stored(start)).collect();
        seconds.dedup();
        Ok(By::Steps(seconds.into()))
    }

    async fn histogram(
        &mut self,
        histogram: &Histogram,
        inner: &Level,
        selection: &Selection,
        splits: &[Split],
        parents: &[Node],
    ) -> Result<Vec<Value>> {
        let missing = histogram.missing.map(|position| histogram.stored(histogram.start(position)).into());
        let splits =
            [splits, &[Split { column: histogram.column, by: self.by(histogram, selection).await?, missing }]].concat();
        let groups = self.source.groups(selection, &splits, &measures(inner)).await?;
        let mut families = Vec::new();
        for parent in parents {
            let counted =
                children(&groups, parent).into_iter().filter(|(_, group)| group.count >= histogram.least_count);
            let found: BTreeMap<i64, _> =
                counted.filter_map(|(part, group)| Some((histogram.position(part.number()?), (part, group)))).collect();
            let mut starts: Vec<i64> = found.keys().copied().collect();
            if histogram.least_count == 0 {
                let [low, high] = histogram.bounds;
                let ends = starts
                    .first()
                    .copied()
                    .into_iter()
                    .chain(low)
                    .min()
                    .zip(starts.last().copied().into_iter().chain(high).max());
                starts = ends.map(|(first, last)| histogram.starts(first, last)).transpose()?.unwrap_or_default();
            }
            self.count(starts.len())?;
            let bucket = |start| {
                node(
                    inner,
                    histogram.key(start),
                    found.get(&start).and_then(|(part, group)| child(parent, part, Some(group))),
                )
            };
            families.push(starts.into_iter().map(bucket).collect());
        }
        Ok(self
            .complete(inner, selection, &splits, families)
            .await?
            .into_iter()
            .map(|buckets| json!({ "buckets": buckets }))
            .collect())
    }
}

fn with_pipelines(level: &Level, mut buckets: Vec<Value>) -> Vec<Value> {
    level.pipelines.iter().for_each(|(name, pipeline)| pipeline.apply(name, &mut buckets));
    buckets
}

impl Terms {
    fn key(&self, value: &Scalar) -> Value {
        match (self.column.kind, value.number()) {
            (ColumnType::Boolean, Some(flag)) => json!({ "key": flag, "key_as_string": (flag == 1).to_string() }),
            (ColumnType::Date, Some(seconds)) => {
                json!({ "key": seconds.saturating_mul(1000), "key_as_string": indexes::format_date(seconds.saturating_mul(1000)) })
            }
            (kind, _) => json!({ "key": kind.to_json(Some(value.clone())) }),
        }
    }

    /// Ties go by the key.
    fn compare(&self, (a_key, a): &(&Scalar, Node), (b_key, b): &(&Scalar, Node)) -> Ordering {
        let by_rule = |(rank, is_descending): &(Rank, bool)| {
            let directed = |order: Ordering| if *is_descending { order.reverse() } else { order };
            let Rank::Figure(pointer, nothing) = rank else { return directed(a_key.cmp(b_key)) };
            let [a, b] = [a, b].map(|node| node.json.pointer(pointer).and_then(Value::as_f64).unwrap_or(*nothing));
            a.partial_cmp(&b).map_or(a.is_nan().cmp(&b.is_nan()), directed)
        };
        self.order.iter().map(by_rule).find(|order| order.is_ne()).unwrap_or_else(|| a_key.cmp(b_key))
    }
}

impl Histogram {
    /// Where the bucket of this position begins.
    fn start(&self, position: i64) -> i64 {
        match &self.scale {
            Scale::Even(width) => position.saturating_sub(position.rem_euclid(*width)),
            Scale::Calendar(calendar, _) => calendar.start(position),
        }
    }

    /// Of all the buckets from that of `first` to that of `last`.
    fn starts(&self, first: i64, last: i64) -> Result<Vec<i64>> {
        let next = |start: &i64| match &self.scale {
            Scale::Even(width) => start.checked_add(*width),
            Scale::Calendar(calendar, _) => calendar.next(*start),
        };
        let starts: Vec<i64> = std::iter::successors(Some(self.start(first)), next)
            .take_while(|start| *start <= last)
            .take(MAX_BUCKETS + 1)
            .collect();
        if starts.len() > MAX_BUCKETS { Err(too_many_buckets()) } else { Ok(starts) }
    }

    /// The least stored value at or after a position.
    fn stored(&self, position: i64) -> i64 {
        if matches!(self.scale, Scale::Calendar(..)) { (position + 999).div_euclid(1000) } else { position }
    }

    /// Where the bucket of a stored value begins.
    fn position(&self, stored: i64) -> i64 {
        self.start(if matches!(self.scale, Scale::Calendar(..)) { stored.saturating_mul(1000) } else { stored })
    }

    fn key(&self, start: i64) -> Value {
        match (&self.scale, self.column.kind) {
            (Scale::Calendar(calendar, format), _) => {
                json!({ "key_as_string": format.write(start, &calendar.zone), "key": start })
            }
            (_, ColumnType::Double(parts)) => json!({ "key": start as f64 / parts as f64 }),
            _ => json!({ "key": start as f64 }),
        }
    }
}
