//! Divides a row in which values hold the separator, which Slurm never escapes.

use std::ops::Range;

use super::record::Column;

/// The most separators within a row's values.
pub const MAX_SURPLUS: usize = 100;

/// Each column's value, or `None` where the ways to divide the row differ on it. `None` altogether if there is no way.
pub fn divide<'a>(row: &'a str, separator: &str, columns: &[Column]) -> Option<Vec<Option<&'a str>>> {
    let mut pieces: Vec<Range<usize>> = Vec::with_capacity(columns.len());
    for piece in row.split(separator) {
        let start = pieces.last().map_or(0, |last| last.end + separator.len());
        pieces.push(start..start + piece.len());
    }
    let surplus = pieces.len().checked_sub(columns.len()).filter(|surplus| *surplus <= MAX_SURPLUS)?;
    if surplus == 0 {
        return Some(pieces.into_iter().map(|piece| Some(&row[piece])).collect());
    }
    // A value seldom begins or ends with the separator, while an empty neighbour is common.
    [true, false].into_iter().find_map(|is_strict| {
        // A column takes the surplus separators from the `before`th to the `after`th.
        let value = |column: usize, before: usize, after: usize| {
            let (first, last) = (&pieces[column + before], &pieces[column + after]);
            let text = &row[first.start..last.end];
            let is_ragged = before < after && (first.is_empty() || last.is_empty());
            (!(is_strict && is_ragged) && columns[column].fits(text, separator)).then_some(text)
        };
        let mut ways = Vec::new();
        let mut reached = vec![0];
        for column in 0..columns.len() {
            let from = |&before: &usize| {
                (before..=surplus).filter_map(move |after| Some((before, after, value(column, before, after)?)))
            };
            let steps: Vec<_> = reached.iter().flat_map(from).collect();
            reached = (0..=surplus).filter(|after| steps.iter().any(|step| step.1 == *after)).collect();
            ways.push(steps);
        }
        let (mut needed, mut values) = (vec![surplus], Vec::new());
        for mut steps in ways.into_iter().rev() {
            steps.retain(|(_, after, _)| needed.contains(after));
            let text = steps.first()?.2;
            values.push(steps.iter().all(|step| step.2 == text).then_some(text));
            needed = steps.iter().map(|step| step.0).collect();
        }
        values.reverse();
        Some(values)
    })
}

#[cfg(test)]
mod tests {
    use super::Column::*;
    use super::*;

    #[test]
    fn a_value_is_kept_only_where_every_reading_agrees() {
        let columns = [JobId, WorkDir, Text, Name, State];
        assert_eq!(divide("7|/w||fit|plot|FAILED", "|", &columns).unwrap()[3..], [Some("fit|plot"), Some("FAILED")]);
        assert_eq!(divide("7|/w|a|b|a|b|FAILED", "|", &columns).unwrap()[3..], [None, Some("FAILED")]);
        assert_eq!(divide("7|8|FAILED", "|", &[JobId, State]), None);
        let listed =
            divide("7,cpu=1,mem=1G,cpu=2,mem=2G,n[1,3],m1,0:0", ",", &[JobId, ReqTres, AllocTres, NodeList, ExitCode]);
        assert_eq!(listed.unwrap()[2..4], [Some("cpu=2,mem=2G"), Some("n[1,3],m1")]);
    }
}
