//! Paging by cursor, which the cluster's window of 10,000 hits does not bound.

use gridscope_schema::field::{Kind, Scalar};
use gridscope_store::Result;
use gridscope_store::query::{Page, PageRequest, Sort};
use serde_json::{Value, json};

use super::search::{WINDOW, take_list};
use super::{Engine, rows};

/// An unknown number sorts as the far end of the numbers, and an unknown text as null.
fn cursor_part((value, sort): (&Option<Scalar>, Sort)) -> Value {
    match (value, sort.field.kind()) {
        (None, Kind::Flag | Kind::Number) => (if sort.descending { i64::MIN } else { i64::MAX }).into(),
        (value, _) => json!(value),
    }
}

impl Engine {
    pub(crate) async fn page(&self, request: &PageRequest) -> Result<Page> {
        let (mut sorts, mut after) = (Vec::<Sort>::new(), Vec::new());
        // The cluster refuses to sort by a field twice.
        for (part, sort) in request.total_sort().enumerate() {
            if sorts.iter().all(|known| known.field != sort.field) {
                after.extend(request.after.as_ref().map(|values| cursor_part((&values[part], sort))));
                sorts.push(sort);
            }
        }
        let order = |sort: &Sort| json!({ rows::path(sort.field): { "order": if sort.descending { "desc" } else { "asc" }, "missing": "_last" } });
        let mut body = json!({
            "query": rows::query(&request.filter), "sort": sorts.iter().map(order).collect::<Value>(),
            "_source": false, "track_total_hits": true,
        });
        if !after.is_empty() {
            body["search_after"] = after.into();
        }
        let (mut skip, mut total, mut found) = (request.skip, None, Vec::new());
        let wanted = request.limit.saturating_add(1);
        while found.len() < wanted {
            let left = if skip > 0 { skip } else { wanted - found.len() };
            body["size"] = left.min(WINDOW).into();
            body["stored_fields"] = if skip > 0 { json!([]) } else { json!([rows::STORED]) };
            let mut answer = self.connection.search(&self.layout.rows, &body).await?;
            total = total.or(answer["hits"]["total"]["value"].as_u64());
            let hits = take_list(&mut answer["hits"]["hits"]);
            if skip > 0 {
                skip -= hits.len();
            } else {
                for hit in &hits {
                    found.push(rows::unpack(hit["fields"][rows::STORED][0].as_str().unwrap_or_default())?);
                }
            }
            let Some(last) = hits.get(left.min(WINDOW) - 1) else { break };
            body["search_after"] = last["sort"].clone();
        }
        let has_more = found.len() > request.limit;
        found.truncate(request.limit);
        Ok(Page { rows: found, total: total.unwrap_or(0), has_more })
    }
}
