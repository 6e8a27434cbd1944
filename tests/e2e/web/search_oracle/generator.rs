//! Seeded searches of one index, about values that its documents have.

use fastrand::Rng;
use serde_json::{Map, Value, json};

const NUMBERS: [&str; 2] = ["long", "double"];
const ZONES: [&str; 5] = ["UTC", "Europe/Zurich", "America/Chicago", "Asia/Kathmandu", "-03:30"];

pub struct Generator {
    random: Rng,
    fields: Value,
    documents: Vec<Value>,
    /// Of the aggregations in the search that is being made.
    depth: u8,
}

/// As Grafana escapes a variable's value.
fn escaped(text: &str) -> String {
    text.chars().flat_map(|c| " !\"&()*+-/:<=>?[\\]^{|}~".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Generator {
    /// `fields` are the mapping's properties, and each of `documents` is a list of one.
    pub fn new(seed: u64, fields: Value, documents: Value) -> Generator {
        let documents = documents.as_array().unwrap().iter().map(|list| list[0].clone()).collect();
        Generator { random: Rng::with_seed(seed), fields, documents, depth: 0 }
    }

    fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())].clone()
    }

    fn value_of(&mut self, field: &str) -> Value {
        let values = Vec::from_iter(self.documents.iter().filter_map(|it| it.get(field)).cloned());
        self.one_of(&values)
    }

    /// A field of one of these types, and a value of it.
    fn sample(&mut self, types: &[&str]) -> (String, Value) {
        let document = self.documents[self.random.usize(..self.documents.len())].as_object().unwrap().clone();
        let fits = |name: &String| name != "job_id" && types.iter().any(|kind| self.fields[name]["type"] == *kind);
        let fitting = Vec::from_iter(document.into_iter().filter(|(name, _)| fits(name)));
        if fitting.is_empty() { self.sample(&["keyword"]) } else { self.one_of(&fitting) }
    }

    fn about_text(&mut self) -> String {
        let (field, value) = self.sample(&["keyword"]);
        let (text, other) = (plain(&value), plain(&self.value_of(&field)));
        let cut = self.random.usize(1..=text.chars().count());
        let (start, end): (String, String) = (text.chars().take(cut).collect(), text.chars().skip(cut).collect());
        let word: String = start.chars().take_while(char::is_ascii_alphanumeric).collect();
        match self.random.u8(..9) {
            0 => format!("{field}:{}", escaped(&text)),
            1 => format!("{field}:(\"{}\" OR \"{}\")", escaped(&text), escaped(&other)),
            2 => format!("{field}:{}*", escaped(&start)),
            3 => format!("{field}:*{}", escaped(&end)),
            4 => format!("{field}:?{}*", escaped(&start.chars().skip(1).collect::<String>())),
            5 => format!("{field}:/{word}{}/", self.one_of(&[".*", "[a-z_0-9]+", ".+[0-9]", "(.?){3}", "[^a].*|T2.*"])),
            6 => format!("{field}:{}\"{}\" TO *]", self.one_of(&["[", "{"]), escaped(&text)),
            7 => format!("{field}:(NOT \"{}\")", escaped(&text)),
            _ => format!("{field}:\"{}\"", escaped(&text)),
        }
    }

    fn about_number(&mut self) -> String {
        let (field, value) = self.sample(&NUMBERS);
        let other = self.value_of(&field);
        let (low, high) = if value.as_f64() < other.as_f64() { (&value, &other) } else { (&other, &value) };
        match self.random.u8(..5) {
            0 => format!("{field}:\"{value}\""),
            1 => format!("{field}:{}{low} TO {high}{}", self.one_of(&["[", "{"]), self.one_of(&["]", "}"])),
            2 => format!("{field}:[{} TO *]", value.as_f64().unwrap() + 0.25),
            _ => format!("{field}:{}{}", self.one_of(&[">", ">=", "<", "<="]), escaped(&value.to_string())),
        }
    }

    fn about_time(&mut self) -> String {
        let (field, value) = self.sample(&["date"]);
        let time = plain(&value)[..self.one_of(&[10, 13, 16, 19, 24])].to_owned();
        match self.random.u8(..3) {
            0 => format!("{field}:\"{time}\""),
            1 => format!("{field}:{}\"{time}\" TO *]", self.one_of(&["[", "{"])),
            _ => format!("{field}:[* TO \"{time}\"{}", self.one_of(&["]", "}"])),
        }
    }

    fn lucene(&mut self, depth: u8) -> String {
        let mut text = String::new();
        for number in 0..self.random.u8(1..=3) {
            let joint =
                if number == 0 { "" } else { self.one_of(&[" AND ", " AND ", " OR ", " OR ", " ", " && ", " || "]) };
            let sign = self.one_of(&["", "", "", "", "", "NOT ", "-", "+", "!"]);
            let clause = match self.random.u8(..12) {
                0 | 1 if depth > 0 => format!("({})", self.lucene(depth - 1)),
                2 => format!("_exists_:{}", self.sample(&["keyword", "long", "date"]).0),
                3 => format!("{}:*", self.sample(&["keyword", "double", "boolean"]).0),
                4 => {
                    let (field, value) = self.sample(&["boolean"]);
                    format!("{field}:{value}")
                }
                5 => self.about_time(),
                6..=8 => self.about_number(),
                _ => self.about_text(),
            };
            text += &format!("{joint}{sign}{clause}");
        }
        text
    }

    fn query(&mut self) -> Value {
        let (field, value) = self.sample(&["keyword", "long"]);
        match self.random.u8(..10) {
            0 => json!({ "terms": { &field: [value, self.value_of(&field)] } }),
            1 => {
                json!({ "bool": { "should": [self.query(), self.query()], "must_not": { "term": { field: value } } } })
            }
            2 => json!({ "query_string": { "query": self.lucene(1), "default_operator": "AND" } }),
            _ => json!({ "query_string": { "query": self.lucene(1), "analyze_wildcard": true } }),
        }
    }

    /// OpenSearch runs out of memory for distinct counts in very many buckets.
    fn metric(&mut self) -> Value {
        let (field, value) = self.sample(&NUMBERS);
        match self.random.u8(..10) {
            0 => json!({ "percentiles": { "field": field, "percents": ["5", "50", "95"] } }),
            1 if self.depth < 2 => {
                json!({ "cardinality": { "field": self.sample(&["keyword", "long"]).0 } })
            }
            2 => json!({ self.one_of(&["value_count", "stats"]): { "field": field } }),
            3 => json!({ self.one_of(&["sum", "avg", "min"]): { "field": field, "missing": plain(&value) } }),
            4 => json!({ self.one_of(&["min", "max"]): { "field": self.sample(&["date"]).0 } }),
            _ => json!({ self.one_of(&["sum", "sum", "avg", "min", "max"]): { "field": field } }),
        }
    }

    fn terms(&mut self, inner: &mut Value) -> Value {
        let (field, value) = self.sample(&["keyword", "keyword", "long", "boolean"]);
        let mut terms =
            json!({ "field": field, "size": self.random.u8(1..8), "min_doc_count": self.one_of(&[1, 1, 5]) });
        let by = self.one_of(&["_key", "_count", "rank"]);
        terms["order"] = json!({ by: self.one_of(&["asc", "desc"]) });
        if by == "rank" {
            inner[by] = json!({ self.one_of(&["sum", "avg", "max", "min"]): { "field": self.sample(&NUMBERS).0 } });
        }
        if self.random.u8(..4) == 0 && !value.is_boolean() {
            terms["missing"] = if value.is_string() { "none" } else { "-1" }.into();
        }
        json!({ "terms": terms })
    }

    fn date_histogram(&mut self, inner: &mut Value, range: [i64; 2]) -> Value {
        let mut histogram =
            json!({ "field": "@timestamp", "min_doc_count": self.random.u8(..2), "time_zone": self.one_of(&ZONES) });
        let (kind, interval) = match self.random.bool() {
            true => ("fixed_interval", self.one_of(&["90m", "6h", "1d", "30000000ms"])),
            false => ("calendar_interval", self.one_of(&["1d", "1w", "1M", "1q", "1y"])),
        };
        histogram[kind] = interval.into();
        match self.random.u8(..5) {
            0 => histogram["offset"] = self.one_of(&["+6h", "-30m"]).into(),
            1 => {}
            _ => {
                histogram["extended_bounds"] = json!({ "min": range[0], "max": range[1] });
                histogram["format"] = "epoch_millis".into();
            }
        }
        if histogram["min_doc_count"] == 0 && self.random.bool() {
            inner["base"] = json!({ self.one_of(&["sum", "avg"]): { "field": self.sample(&NUMBERS).0 } });
            inner["piped"] = match self.random.u8(..3) {
                0 => {
                    json!({ "bucket_script": { "buckets_path": { "a": "base", "b": "_count" }, "script": "100 * params.a / (params.b + 1)" } })
                }
                _ => {
                    json!({ self.one_of(&["cumulative_sum", "derivative"]): { "buckets_path": self.one_of(&["base", "_count"]) } })
                }
            };
        }
        json!({ "date_histogram": histogram })
    }

    fn histogram(&mut self) -> Value {
        let (field, _) = self.sample(&["long"]);
        let largest = self.documents.iter().filter_map(|it| it[&field].as_i64()).max();
        let Some(largest) = largest else { return json!({ "filter": self.query() }) };
        json!({ "histogram": { "field": field, "interval": largest / 3 + 1, "min_doc_count": self.random.u8(..2) } })
    }

    /// Only one level has many buckets, so that the answer keeps within the limit.
    fn level(&mut self, depth: u8, range: Option<[i64; 2]>) -> Value {
        if depth == 0 {
            return (0..self.random.u8(..3)).map(|number| (number.to_string(), self.metric())).collect();
        }
        let kind = self.random.u8(..8);
        let mut inner = self.level(depth - 1, range.filter(|_| kind > 3));
        let mut buckets = match (kind, range) {
            (0..=2, Some(range)) => self.date_histogram(&mut inner, range),
            (3, Some(_)) => self.histogram(),
            (4, _) => {
                json!({ "filters": { "filters": Map::from_iter(["b", "a"].map(|label| (label.into(), self.query()))) } })
            }
            _ => self.terms(&mut inner),
        };
        buckets["aggs"] = inner;
        json!({ "buckets": buckets })
    }

    pub fn search(&mut self) -> Value {
        let time = |it: Value| plain(&it).parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let middle = time(self.value_of("@timestamp"));
        let range = [middle - self.random.i64(0..15 * 86_400_000), middle + self.random.i64(0..86_400_000)];
        let within =
            json!({ "range": { "@timestamp": { "gte": range[0], "lte": range[1], "format": "epoch_millis" } } });
        let mut search = json!({ "size": 0, "query": { "bool": { "filter": [within, self.query()] } } });
        if self.random.u8(..5) == 0 {
            let order = json!({ "order": self.one_of(&["asc", "desc"]) });
            search["sort"] =
                json!([{ self.sample(&["keyword", "long", "double", "date"]).0: order }, { "_doc": order }]);
            search["size"] = self.random.u8(1..50).into();
        } else {
            self.depth = self.random.u8(..=3);
            search["aggs"] = self.level(self.depth, Some(range));
        }
        search
    }
}
