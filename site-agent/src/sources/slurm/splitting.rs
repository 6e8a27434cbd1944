//! Splits a row into values, even if some values contain the separator. Slurm never escapes the separator.

use std::ops::Range;

use super::record::Column;

/// The largest number of separators that a row's values may contain in total.
pub const MAX_EXTRA_SEPARATORS: usize = 100;

/// Splits a row that has CSV quoting.
pub fn split_csv(row: &str, delimiter: u8) -> Option<csv::StringRecord> {
    let reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(row.as_bytes());
    reader.into_records().next()?.ok()
}

/// Returns the value of each column, or `None` if the row cannot be split into values that fit the columns.
///
/// If the row can be split in several ways, each column on which those ways disagree is `None`.
pub fn split_row<'a>(row: &'a str, separator: &str, columns: &[Column]) -> Option<Vec<Option<&'a str>>> {
    let mut fields: Vec<Range<usize>> = Vec::with_capacity(columns.len());
    let mut offset = 0;
    for field in row.split(separator) {
        fields.push(offset..offset + field.len());
        offset += field.len() + separator.len();
    }
    let extra_separators = fields.len().checked_sub(columns.len())?;
    if extra_separators == 0 {
        return Some(fields.into_iter().map(|field| Some(&row[field])).collect());
    }
    if extra_separators > MAX_EXTRA_SEPARATORS {
        return None;
    }
    // A value seldom begins or ends with the separator, while an empty neighbouring column is common.
    let strict = Splitter { row, separator, columns, fields: &fields, extra_separators, allows_edge_separators: false };
    strict.split().or_else(|| Splitter { allows_edge_separators: true, ..strict }.split())
}

/// Searches for all ways to distribute a row's extra separators among its columns.
struct Splitter<'row, 'a> {
    row: &'row str,
    separator: &'a str,
    columns: &'a [Column],
    /// The byte ranges between the separators.
    fields: &'a [Range<usize>],
    extra_separators: usize,
    /// Whether a value may begin or end with the separator.
    allows_edge_separators: bool,
}

/// One possible value of a column.
struct Candidate<'row> {
    value: &'row str,
    /// The number of extra separators in the earlier columns.
    extras_before: usize,
    /// The number of extra separators in the earlier columns and in this value.
    extras_after: usize,
}

impl<'row> Splitter<'row, '_> {
    /// Goes through the columns backwards, and keeps the candidates that lead to the end of the row.
    fn split(&self) -> Option<Vec<Option<&'row str>>> {
        let mut values = Vec::new();
        let mut usable_ends = vec![self.extra_separators];
        for mut candidates in self.candidates_by_column().into_iter().rev() {
            candidates.retain(|candidate| usable_ends.contains(&candidate.extras_after));
            let value = candidates.first()?.value;
            let is_unambiguous = candidates.iter().all(|candidate| candidate.value == value);
            values.push(is_unambiguous.then_some(value));
            usable_ends = candidates.iter().map(|candidate| candidate.extras_before).collect();
        }
        values.reverse();
        Some(values)
    }

    /// Returns, for each column, the candidates that can follow a candidate of the previous column.
    fn candidates_by_column(&self) -> Vec<Vec<Candidate<'row>>> {
        let mut by_column = Vec::new();
        let mut reachable_starts = vec![0];
        for column_index in 0..self.columns.len() {
            let mut candidates = Vec::new();
            for &extras_before in &reachable_starts {
                for extras_after in extras_before..=self.extra_separators {
                    if let Some(value) = self.value(column_index, extras_before, extras_after) {
                        candidates.push(Candidate { value, extras_before, extras_after });
                    }
                }
            }
            reachable_starts = (0..=self.extra_separators)
                .filter(|extras| candidates.iter().any(|candidate| candidate.extras_after == *extras))
                .collect();
            by_column.push(candidates);
        }
        by_column
    }

    /// Returns the text that the column would have between these counts of extra separators, if the column accepts it.
    fn value(&self, column_index: usize, extras_before: usize, extras_after: usize) -> Option<&'row str> {
        let first_field = &self.fields[column_index + extras_before];
        let last_field = &self.fields[column_index + extras_after];
        let has_edge_separator = extras_before < extras_after && (first_field.is_empty() || last_field.is_empty());
        if has_edge_separator && !self.allows_edge_separators {
            return None;
        }
        let value = &self.row[first_field.start..last_field.end];
        self.columns[column_index].accepts(value, self.separator).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::Column::*;
    use super::*;

    #[test]
    fn a_value_is_kept_only_where_every_split_agrees() {
        let columns = [JobId, WorkDir, Text, Name, State];
        assert_eq!(split_row("7|/w||fit|plot|FAILED", "|", &columns).unwrap()[3..], [Some("fit|plot"), Some("FAILED")]);
        assert_eq!(split_row("7|/w|a|b|a|b|FAILED", "|", &columns).unwrap()[3..], [None, Some("FAILED")]);
        assert_eq!(split_row("7|8|FAILED", "|", &[JobId, State]), None);
        let columns = [JobId, ReqTres, AllocTres, NodeList, ExitCode];
        let values = split_row("7,cpu=1,mem=1G,cpu=2,mem=2G,n[1,3],m1,0:0", ",", &columns);
        assert_eq!(values.unwrap()[2..4], [Some("cpu=2,mem=2G"), Some("n[1,3],m1")]);
    }
}
