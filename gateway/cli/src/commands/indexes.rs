//! `gridscope indexes`: prints the reference of the indexes for Grafana in Markdown. `docs/indexes.md` is this output.

use gridscope_store::indexes::{Column, Index};

use crate::output;

const INTRODUCTION: &str = "\
# The indexes

`gridscope indexes` prints this page. [Grafana](grafana.md) says how to reach them.

Every document is flat, and `@timestamp` is its time. A field that is unknown is left out, and is never 0. But the sum
of nothing is 0 in Elasticsearch: ask for `value_count` too, to tell the two apart.
";

fn section(title: &str, description: &str, columns: &[Column]) -> String {
    let row = |column: &Column| format!("| `{}` | {} | {} |\n", column.name, column.kind.name(), column.description);
    let rows: String = columns.iter().map(row).collect();
    format!("\n## {title}\n\n{description}\n\n| Field | Type | Meaning |\n|---|---|---|\n{rows}")
}

pub fn run() -> anyhow::Result<()> {
    let sections = [
        section(
            "`gridscope-attempts` and `gridscope-jobs`",
            "A document for each attempt, and for each job's last attempt. DAGMan jobs and job factories are in neither.\n\
             A job that has been running or waiting since before a time range lies outside it.",
            Index::Attempts.columns(),
        ),
        section(
            "`gridscope-holds`",
            "A document for each hold, released or not. It has its attempt's fields, so do not add up times here, and these:",
            &Index::Holds.columns()[Index::Attempts.columns().len()..],
        ),
        section(
            "`gridscope-usage`",
            "A document for each hour in UTC and each combination of the keywords. An attempt is split between its hours, and\n\
             a running one counts up to when its scheduler was last heard from. An hour appears once it is over, and attempts\n\
             that are marked as implausible are left out.",
            Index::Usage.columns(),
        ),
        section(
            "`gridscope-capacity`",
            "A document for each hour in UTC and each site, with the means of that hour's readings. Sum over sites in buckets\n\
             of `1h` only.",
            Index::Capacity.columns(),
        ),
        section(
            "`gridscope-nodes`",
            "A document for each five minutes and each node, with the means of its readings. Only those who look after the\n\
             site see it.",
            Index::Nodes.columns(),
        ),
        section("`gridscope-gpus`", "Likewise for each GPU.", Index::Gpus.columns()),
    ];
    Ok(output::print(&(INTRODUCTION.to_owned() + &sections.concat()))?)
}
