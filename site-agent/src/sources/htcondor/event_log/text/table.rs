//! Reads the table "Partitionable Resources", whose cells are aligned to the right and may be blank.

use crate::sources::htcondor::event_log::event::{ResourceRow, ResourceTable};
use crate::sources::htcondor::event_log::scan::{Scanner, after, parse};

pub const TITLE: &[u8] = b"Partitionable Resources";
const USAGE: usize = 0;
const REQUEST: usize = 1;
const ALLOCATED: usize = 2;

/// Returns the words of a line's cells, each with the position of its end.
fn words(cells: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let mut scanner = Scanner(cells);
    std::iter::from_fn(move || {
        let word = scanner.word();
        (!word.is_empty()).then(|| (word, cells.len() - scanner.0.len()))
    })
}

/// Reads the table from its title line and the lines after the title.
pub fn read<'a>(title: &[u8], rows: impl Iterator<Item = &'a [u8]>) -> ResourceTable {
    // The columns are Usage, Request, Allocated and Assigned. Old versions lack the last two.
    let column_ends: Vec<usize> = words(after(title, ":").unwrap_or_default()).map(|(_, end)| end).take(4).collect();
    let mut table = ResourceTable::default();
    for line in rows {
        let Some(cells) = after(line, ":") else { continue };
        let label = Scanner(&line[..line.len() - cells.len() - 1]).word();
        let is = |name: &str| label.eq_ignore_ascii_case(name.as_bytes());
        let row = || read_row(cells, &column_ends);
        if is("Cpus") {
            table.cpus = row();
        } else if is("Memory") {
            table.memory_megabytes = row();
        } else if is("Disk") {
            table.disk_kilobytes = row();
        } else if is("Gpus") {
            // The request and the allocation have a row each if their names differ in case.
            let gpus = row();
            table.gpus.used = table.gpus.used.or(gpus.used);
            table.gpus.requested = table.gpus.requested.or(gpus.requested);
            table.gpus.allocated = table.gpus.allocated.or(gpus.allocated);
        } else if is("GpusMemory") {
            table.gpu_memory_megabytes = row().used;
        } else if is("TimeExecute") {
            table.execute_seconds = row().used;
        }
    }
    table
}

fn read_row(cells: &[u8], column_ends: &[usize]) -> ResourceRow {
    let nearest_column = |end: usize| (0..column_ends.len()).min_by_key(|column| column_ends[*column].abs_diff(end));
    let mut numbers = words(cells).filter_map(|(word, end)| Some((parse::<f64>(word)?, end)));
    let mut row = [None; 4];
    match [numbers.next(), numbers.next(), numbers.next()] {
        // In old versions a long number pushes the cells after it to the right, so a full row is read by order.
        [Some((used, _)), Some((requested, _)), Some((allocated, _))] => {
            row = [Some(used), Some(requested), Some(allocated), None];
        }
        // The row has lost its alignment. Usage is the cell that is most often blank.
        [Some((requested, end)), Some((allocated, next_end)), None]
            if nearest_column(end) == nearest_column(next_end) =>
        {
            row = [None, Some(requested), Some(allocated), None];
        }
        partial_row => {
            for (number, end) in partial_row.into_iter().flatten() {
                if let Some(column) = nearest_column(end) {
                    row[column] = Some(number);
                }
            }
        }
    }
    ResourceRow { used: row[USAGE], requested: row[REQUEST], allocated: row[ALLOCATED] }
}
