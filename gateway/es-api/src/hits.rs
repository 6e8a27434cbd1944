//! The documents themselves: which, in what order, and with which of their fields.

use std::cmp::Ordering;

use gridscope_schema::field::{Field, Row, Scalar};
use gridscope_store::indexes::{Column, ColumnType, ColumnValues, Index, IntervalRow};
use gridscope_store::query::{Filter, PageRequest, Sort, Values};
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};
use tokio::task::block_in_place;

use crate::calendar::Format;
use crate::condition::Reading;
use crate::members::{Members, list, text};
use crate::plan::is_descending;
use crate::problem::{Problem, Result};
use crate::routes::full_name;
use crate::source::{Selection, Source, listed_field};
use crate::{members, pattern};

/// `from` and `size` together, as in Elasticsearch. `search_after` goes on from there.
const WINDOW: usize = 10_000;
const MAX_NAMES: usize = 100;

pub struct Hits {
    index: Index,
    from: usize,
    size: usize,
    /// With whether it is descending. `None` is `_doc`, an order of the gateway's own that no two documents share.
    sort: Vec<(Option<&'static Column>, bool)>,
    after: Option<Values>,
    /// `None` for no `_source`.
    source: Option<Vec<&'static Column>>,
    fields: Vec<(&'static Column, Format)>,
}

pub fn columns_like(index: Index, names: &[Value]) -> Result<Vec<&'static Column>> {
    let patterns: Vec<_> =
        names.iter().take(MAX_NAMES + 1).map(|name| pattern::wildcard(&text(name)?)).collect::<Result<_>>()?;
    if patterns.len() > MAX_NAMES {
        return Err(Problem::wrong(format!("a list of fields may have {MAX_NAMES} names")));
    }
    Ok(index.stored_columns().filter(|column| patterns.iter().any(|pattern| pattern.is_match(column.name))).collect())
}

fn parse_sort(index: Index, given: Option<Value>) -> Result<Vec<(Option<&'static Column>, bool)>> {
    let mut sort = Vec::new();
    for rule in list(given) {
        let rules = if let Value::String(name) = rule {
            Map::from_iter([(name, "asc".into())])
        } else {
            Members::of("sort", rule)?.rest()
        };
        for (name, mut how) in rules {
            if how.is_object() {
                let mut options = Members::of("sort", how)?;
                options.ignore(&["unmapped_type"]);
                how = options.take("order").unwrap_or("asc".into());
                options.finish()?;
            }
            let column = match name.as_str() {
                "_doc" => None,
                "_score" | "_id" => return Err(Problem::unsupported(format!("sorting by [{name}]"))),
                _ => Some(members::column(index, &name)?),
            };
            if column.is_some_and(|column| column.kind == ColumnType::Boolean)
                || sort.iter().any(|(known, _)| *known == column)
            {
                return Err(Problem::unsupported(format!("sorting by [{name}], which is a boolean or comes twice")));
            }
            sort.push((column, is_descending(&text(&how)?)?));
        }
    }
    Ok(sort)
}

fn parse_source(index: Index, given: Option<Value>) -> Result<Option<Vec<&'static Column>>> {
    let (includes, excludes) = match given {
        Some(Value::Bool(false)) => return Ok(None),
        None | Some(Value::Bool(true)) => (Vec::new(), Vec::new()),
        Some(both @ Value::Object(_)) => {
            let mut both = Members::of("_source", both)?;
            let lists = (list(both.take("includes")), list(both.take("excludes")));
            both.finish().map(|()| lists)?
        }
        names => (list(names), Vec::new()),
    };
    let mut columns =
        if includes.is_empty() { index.stored_columns().collect() } else { columns_like(index, &includes)? };
    let unwanted = columns_like(index, &excludes)?;
    columns.retain(|column| !unwanted.contains(column));
    Ok(Some(columns))
}

/// What a document that lacks the column sorts as.
fn of_nothing(kind: ColumnType, is_descending: bool) -> Value {
    match kind {
        ColumnType::Keyword => Value::Null,
        ColumnType::Double(_) => (if is_descending { "-Infinity" } else { "Infinity" }).into(),
        _ => (if is_descending { i64::MIN } else { i64::MAX }).into(),
    }
}

impl Hits {
    pub fn parse(body: &mut Members, reading: &Reading) -> Result<Hits> {
        let index = reading.index;
        let (from, size): (usize, usize) = (body.parsed("from")?.unwrap_or(0), body.parsed("size")?.unwrap_or(10));
        if from.saturating_add(size) > WINDOW {
            return Err(Problem::wrong(format!(
                "[from] and [size] may add up to {WINDOW}: go on from there with [search_after]"
            )));
        }
        let sort = parse_sort(index, body.take("sort"))?;
        let cursor_part = |(value, (column, is_descending)): (&Value, &(Option<&Column>, bool))| match column {
            None => Ok(Some(text(value)?.into())),
            Some(column) if *value == of_nothing(column.kind, *is_descending) => Ok(None),
            Some(column) => reading.stored(column, &text(value)?).map(Some),
        };
        let after = match body.take("search_after") {
            None => None,
            Some(Value::Array(values)) if values.len() == sort.len() && !sort.is_empty() => {
                Some(values.iter().zip(&sort).map(cursor_part).collect::<Result<_>>()?)
            }
            Some(_) => return Err(Problem::wrong("[search_after] must be the [sort] values of a hit")),
        };
        let mut fields = Vec::new();
        for mut name in
            [list(body.take("docvalue_fields")), list(body.take("fields"))].concat().into_iter().take(MAX_NAMES)
        {
            let mut format = Format::Usual;
            if name.is_object() {
                let mut wanted = Members::of("fields", name)?;
                (name, format) = (wanted.need("field")?, Format::named(wanted.text("format")?)?);
                wanted.finish()?;
            }
            fields.extend(columns_like(index, &[name])?.into_iter().map(|column| (column, format)));
        }
        Ok(Hits { index, from, size, sort, after, source: parse_source(index, body.take("_source"))?, fields })
    }

    pub async fn answer(&self, source: &Source<'_>, selection: &Selection) -> Result<Vec<Value>> {
        match selection {
            _ if self.size == 0 => Ok(Vec::new()),
            Selection::Rows(filter) => {
                let rows = source.context.page(self.page_request(filter)?).await?.rows;
                let place = |row: &Row| format!("{}-{}", json!(row.get(Field::JobNumber)), row.position);
                Ok(block_in_place(|| rows.iter().map(|row| self.hit(row, row.id(), &place(row))).collect()))
            }
            Selection::Hours(rows) => Ok(block_in_place(|| self.of_hours(rows.iter().map(|row| &**row)))),
        }
    }

    fn page_request(&self, filter: &Filter) -> Result<PageRequest> {
        let (mut sort, mut after) = (Vec::new(), Values::new());
        for (part, &(column, descending)) in self.sort.iter().enumerate() {
            let given = self.after.as_ref().map(|values| values[part].clone());
            if let Some(column) = column {
                sort.push(Sort { field: listed_field(column, "sorting by")?, descending });
                after.extend(given);
                continue;
            }
            sort.extend([Field::JobNumber, Field::Position].map(|field| Sort { field, descending }));
            for number in given.iter().flatten().filter_map(Scalar::text).flat_map(|place| place.splitn(2, '-')) {
                after.push(Some(Scalar::Number(
                    number.parse().map_err(|_| Problem::wrong("[search_after] must be the [sort] values of a hit"))?,
                )));
            }
        }
        // Every document that ties with the cursor is passed over.
        after.extend([Some(i64::MAX.into()), Some(i64::MAX.into())]);
        Ok(PageRequest {
            filter: filter.clone(),
            sort,
            after: self.after.as_ref().map(|_| after),
            skip: self.from,
            limit: self.size,
        })
    }

    fn of_hours<'a>(&self, rows: impl Iterator<Item = &'a IntervalRow>) -> Vec<Value> {
        let rank = |row: &'a IntervalRow| {
            let part = |(column, _): &(Option<&Column>, bool)| {
                column.map_or_else(|| Some(row.id().into()), |it| row.value(it.source))
            };
            (Vec::from_iter(self.sort.iter().map(part)), row)
        };
        let compare = |a: &[Option<Scalar>], b: &[Option<Scalar>]| {
            let orders = a.iter().zip(b).zip(&self.sort).map(|((a, b), (_, is_descending))| match (a, b) {
                (Some(a), Some(b)) if *is_descending => b.cmp(a),
                _ => (a.is_none(), a).cmp(&(b.is_none(), b)),
            });
            orders.fold(Ordering::Equal, Ordering::then)
        };
        let mut ranked: Vec<_> = rows
            .map(rank)
            .filter(|(rank, _)| self.after.as_ref().is_none_or(|after| compare(rank, after).is_gt()))
            .collect();
        ranked.sort_by(|(a, _), (b, _)| compare(a, b));
        ranked.into_iter().skip(self.from).take(self.size).map(|(_, row)| self.hit(row, row.id(), &row.id())).collect()
    }

    /// `place` is its value under `_doc`.
    fn hit(&self, record: &impl ColumnValues, id: String, place: &str) -> Value {
        let shown = |column: &Column| column.kind.to_json(record.value(column.source));
        let millis = |column: &Column| {
            record
                .value(column.source)?
                .number()
                .filter(|_| column.kind == ColumnType::Date)
                .map(|it| it.saturating_mul(1000))
        };
        let mut hit =
            json!({ "_index": full_name(self.index), "_id": id, "_score": self.sort.is_empty().then_some(1.0) });
        if let Some(columns) = &self.source {
            hit["_source"] =
                Map::from_iter(columns.iter().filter_map(|column| Some((column.name.into(), shown(column)?)))).into();
        }
        for (column, format) in &self.fields {
            let date = millis(column).and_then(|millis| format.write(millis, &TimeZone::UTC));
            date.map(Value::from)
                .or_else(|| shown(column))
                .into_iter()
                .for_each(|value| hit["fields"][column.name] = json!([value]));
        }
        let sort_value = |(column, is_descending): &(Option<&Column>, bool)| match column {
            Some(column) => millis(column)
                .map(Value::from)
                .or_else(|| shown(column))
                .unwrap_or_else(|| of_nothing(column.kind, *is_descending)),
            None => place.into(),
        };
        if !self.sort.is_empty() {
            hit["sort"] = self.sort.iter().map(sort_value).collect();
        }
        hit
    }
}
