//! A report as a PDF, with vector charts and text that can be selected.

mod fonts;
mod paper;
mod tables;

use self::fonts::Style;
use self::paper::{MARGIN, Paper, Pen, SIZE, WIDTH};
use crate::description::{Fact, Level, Report, Section, Tile};
use crate::figures;
use crate::figures::{Anchor, Drawing, HALF, Shape, cut, rectangle};

const MAX_LISTED_LINES: usize = 1000;
const TITLE: Pen = Pen(Style::Bold, 18.0, "text");
const HEADING: Pen = Pen(Style::Bold, 11.5, "text");
const CAPTION: Pen = Pen(Style::Bold, 8.0, "text");
const BODY: Pen = Pen(Style::Regular, 9.0, "text");
const FINE: Pen = Pen(Style::Regular, 7.0, "quiet");
const GUTTER: f64 = 12.0;
const SCALE: f64 = (WIDTH - GUTTER) / 2.0 / HALF;

/// A level's colour, its tint, and a mark for those who see neither.
fn look(level: Option<Level>) -> (&'static str, &'static str, &'static str) {
    match level {
        None => ("text", "raised", ""),
        Some(Level::Good) => ("good", "good-tint", ""),
        Some(Level::Caution) => ("warn", "warn-tint", "! "),
        Some(Level::Alert) => ("bad", "bad-tint", "!! "),
    }
}

fn add_box(paper: &mut Paper, text: &str, tint: &str) {
    let lines = paper.wrap(&cut(text, 1000), BODY, WIDTH - 14.0);
    let height = BODY.line_height() * lines.len() as f64 + 7.0;
    paper.make_room(height);
    paper.shape(Shape::area(tint, [rectangle([MARGIN, paper.y], [MARGIN + WIDTH, paper.y + height])]));
    paper.lines(&lines, [MARGIN + 7.0, paper.y + 3.5], Anchor::Start, BODY);
    paper.y += height + 4.0;
}

fn add_facts(paper: &mut Paper, facts: &[Fact]) {
    let (mut x, mut bottom) = (0.0, paper.y);
    for Fact { label, value } in facts {
        let lines = paper.wrap(&cut(value, 600), BODY, WIDTH);
        let texts = lines.iter().map(|line| (line, BODY)).chain([(label, FINE)]);
        let width = texts.map(|(text, pen)| paper.fonts.width(text, pen.0, pen.1)).fold(0.0, f64::max);
        if x > 0.0 && x + width > WIDTH {
            (x, paper.y) = (0.0, bottom + 4.0);
            paper.make_room(90.0);
            bottom = paper.y;
        }
        let top = paper.lines(std::slice::from_ref(label), [MARGIN + x, paper.y], Anchor::Start, FINE);
        bottom = bottom.max(paper.lines(&lines, [MARGIN + x, top], Anchor::Start, BODY));
        x += width + 18.0;
    }
    paper.y = bottom + 10.0;
}

fn add_tiles(paper: &mut Paper, tiles: &[Tile]) {
    let across = tiles.len().div_ceil(tiles.len().div_ceil(4).max(1)).max(1);
    let width = (WIDTH + 6.0) / across as f64 - 6.0;
    for row in tiles.chunks(across) {
        let details = Vec::from_iter(row.iter().map(|tile| paper.wrap(&tile.detail, FINE, width - 14.0)));
        let height = 41.0 + FINE.line_height() * details.iter().map(Vec::len).max().unwrap_or(0) as f64;
        paper.make_room(height);
        for (place, (tile, detail)) in row.iter().zip(details).enumerate() {
            let ((colour, tint, mark), x, y) = (look(tile.level), MARGIN + place as f64 * (width + 6.0), paper.y);
            paper.shape(Shape::area(tint, [rectangle([x, y], [x + width, y + height])]));
            paper.text(&tile.label, [x + 7.0, y + 12.0], Anchor::Start, FINE);
            paper.text(
                &format!("{mark}{}", tile.value),
                [x + 7.0, y + 28.0],
                Anchor::Start,
                Pen(Style::Bold, 14.0, colour),
            );
            paper.lines(&detail, [x + 7.0, y + 32.0], Anchor::Start, FINE);
            let bar = |share: f64| rectangle([x, y + height - 3.0], [x + width * share.min(1.0), y + height]);
            paper.shape(Shape::area(if tile.level.is_some() { colour } else { "running" }, tile.share.map(bar)));
        }
        paper.y += height + 6.0;
    }
}

/// The height of some figures side by side, with their captions.
fn height(row: &[(Drawing, &str)]) -> f64 {
    row.iter().map(|(drawing, _)| drawing.height * SCALE).fold(0.0, f64::max) + 30.0
}

fn add_figures(paper: &mut Paper, row: &[(Drawing, &str)]) {
    paper.make_room(height(row));
    for (place, (drawing, note)) in row.iter().enumerate() {
        let (x, y) = (MARGIN + place as f64 * (HALF * SCALE + GUTTER), paper.y);
        paper.text(&cut(&drawing.title, 58), [x, y + 9.0], Anchor::Start, CAPTION);
        let size = (FINE.1 * drawing.width * SCALE / paper.fonts.width(note, FINE.0, FINE.1)).min(FINE.1);
        paper.text(note, [x, y + 18.0], Anchor::Start, Pen(FINE.0, size, FINE.2));
        paper.drawing(drawing, [x, y + 22.0], SCALE);
    }
    paper.y += height(row);
}

fn add_section(paper: &mut Paper, section: &Section, report: &Report) {
    let (clock, width) = (report.clock(), if section.charts.len() == 1 { WIDTH / SCALE } else { HALF });
    let charts =
        section.charts.iter().map(|chart| (figures::chart(chart, &report.changes, &clock, width), &*chart.note));
    let all = Vec::from_iter(charts.chain(section.drawings.iter().map(|drawing| (drawing.clone(), ""))));
    let rows =
        Vec::from_iter(all.chunk_by(|a, b| a.0.width.max(b.0.width) <= HALF).flat_map(|halves| halves.chunks(2)));
    paper.y += 8.0;
    paper.make_room(36.0 + rows.first().map_or(50.0, |row| height(row)));
    paper.bookmark(&section.title);
    paper.paragraph(&section.title, HEADING);
    section.note.iter().for_each(|note| paper.paragraph(note, FINE));
    paper.y += 4.0;
    section.observations.iter().for_each(|observation| add_box(paper, &observation.text, "warn-tint"));
    rows.into_iter().for_each(|row| add_figures(paper, row));
    for table in &section.tables {
        paper.make_room(56.0);
        if table.title != section.title {
            paper.paragraph(&table.title, CAPTION);
        }
        tables::add(paper, table);
    }
    let lines = Vec::from_iter(section.listing.iter().flat_map(|text| text.lines()));
    for line in lines.iter().take(MAX_LISTED_LINES) {
        paper.paragraph(&line.replace('\t', "    "), Pen(Style::Code, 7.0, "text"));
    }
    if lines.len() > MAX_LISTED_LINES {
        paper.paragraph(&format!("These are the first {MAX_LISTED_LINES} of {} lines.", lines.len()), CAPTION);
    }
}

pub fn pdf(report: &Report) -> Result<Vec<u8>, String> {
    let mut paper = Paper::new();
    paper.paragraph(&cut(&report.title, 600), TITLE);
    report.subtitle.iter().for_each(|text| paper.paragraph(&cut(text, 1200), Pen(Style::Regular, 11.0, "quiet")));
    paper.y += 8.0;
    let simulated = report.simulated.then_some("Simulated data. None of these jobs, sites or people are real.");
    simulated
        .into_iter()
        .chain(report.warnings.iter().map(String::as_str))
        .for_each(|text| add_box(&mut paper, text, "warn-tint"));
    add_facts(&mut paper, &report.facts);
    add_tiles(&mut paper, &report.tiles);
    report.sections.iter().for_each(|section| add_section(&mut paper, section, report));
    if paper.fonts.lacks_some() {
        paper.y += 8.0;
        paper.paragraph(
            "\u{fffd} stands for a character that no font on the gateway's host has. It can still be copied.",
            FINE,
        );
    }
    let (pages, made) = (paper.page + 1, report.clock().time(report.made));
    let title = format!("{}{}", cut(&report.title, 50), if report.simulated { " (simulated data)" } else { "" });
    for page in 0..pages {
        paper.page = page;
        paper.text(&title, [MARGIN, SIZE[1] - 26.0], Anchor::Start, FINE);
        let origin = format!("gridscope, {made}. Times are in {}. Page {} of {pages}", report.time_zone, page + 1);
        paper.text(&origin, [MARGIN + WIDTH, SIZE[1] - 26.0], Anchor::End, FINE);
    }
    paper.finish(&title)
}
