//! Exports a report as CSV.

use jiff::Timestamp;

use crate::description::{Chart, Column, Line, Report, Table, UNKNOWN};

const CHART_HEADER: [&str; 9] = ["metric", "chart", "line", "unit", "from", "to", "min", "mean", "max"];

type Writer = csv::Writer<Vec<u8>>;

/// Replaces control characters, and puts an apostrophe before text that a spreadsheet would run as a formula.
fn text_cell(text: &str) -> String {
    let printable = text.replace(char::is_control, " ");
    if printable.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{printable}") } else { printable }
}

fn number_cell(value: Option<f64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn time_cell(unix_seconds: f64) -> String {
    Timestamp::from_second(unix_seconds as i64).unwrap_or_default().to_string()
}

fn column_heading(column: &Column) -> String {
    if column.unit.is_empty() { column.label.clone() } else { format!("{}, {}", column.label, column.unit) }
}

fn table_cell(column: &Column, row: usize) -> String {
    if !column.numbers.0.is_empty() {
        number_cell(column.numbers.get(row))
    } else if column.texts[row] == UNKNOWN {
        String::new()
    } else {
        text_cell(&column.texts[row])
    }
}

fn write_table(writer: &mut Writer, table: &Table) -> csv::Result<()> {
    writer.write_record(table.columns.iter().map(column_heading))?;
    for row in 0..table.row_count() {
        writer.write_record(table.columns.iter().map(|column| table_cell(column, row)))?;
    }
    Ok(())
}

/// Writes a row for each interval of a line.
fn write_line(writer: &mut Writer, chart: &Chart, line: &Line) -> csv::Result<()> {
    let names = [&chart.metric, &chart.title, &line.label, &chart.unit].map(|name| text_cell(name));
    for (index, edges) in chart.edges.0.windows(2).enumerate() {
        let mean = line.values.get(index);
        let min = line.low.get(index).or(mean);
        let max = line.high.get(index).or(mean);
        let values = [time_cell(edges[0]), time_cell(edges[1]), number_cell(min), number_cell(mean), number_cell(max)];
        writer.write_record(names.iter().chain(&values))?;
    }
    Ok(())
}

fn write_charts(writer: &mut Writer, report: &Report) -> csv::Result<()> {
    writer.write_record(CHART_HEADER)?;
    // A leading section only repeats charts of the other sections.
    for chart in report.sections.iter().filter(|section| !section.leads).flat_map(|section| &section.charts) {
        for line in &chart.lines {
            write_line(writer, chart, line)?;
        }
    }
    Ok(())
}

/// Returns the report's export table as CSV. A report without one gives its charts, with a row for each interval of
/// each line.
pub fn csv(report: &Report) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let written = match &report.export {
        Some(table) => write_table(&mut writer, table),
        None => write_charts(&mut writer, report),
    };
    written.expect("rows of one length go into memory");
    String::from_utf8(writer.into_inner().unwrap_or_default()).expect("every cell is a string")
}
