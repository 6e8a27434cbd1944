//! Lays out a report as a PDF, with vector charts and selectable text. Lengths are in points.

mod shaping;
mod style;
mod tables;
mod typefaces;
mod writer;

use self::style::{CONTENT_WIDTH, LevelStyle, MARGIN, PAGE_HEIGHT, TextStyle};
use self::writer::PageWriter;
use crate::description::{Anchor, Drawing, Fact, Report, Section, Shape, Tile, rectangle};
use crate::plots;
use crate::text::truncate_to_width;

const MAX_LISTING_LINES: usize = 1000;
const MAX_TILES_PER_ROW: usize = 4;
const TILE_GAP: f64 = 6.0;
/// The horizontal space between the edge of a tile or a warning and its text.
const BOX_PADDING: f64 = 7.0;
const PLOT_GAP: f64 = 12.0;
/// The factor from a drawing's units to points, at which two half-width drawings fill the page's width.
const PLOT_SCALE: f64 = (CONTENT_WIDTH - PLOT_GAP) / 2.0 / Drawing::HALF_WIDTH;
const FOOTER_BASELINE: f64 = PAGE_HEIGHT - 26.0;

/// Adds text in a tinted box as wide as the page.
fn add_warning(writer: &mut PageWriter, text: &str) {
    let style = TextStyle::BODY;
    let lines = writer.shaper.wrap(&truncate_to_width(text, 1000), style, CONTENT_WIDTH - 2.0 * BOX_PADDING);
    let height = style.line_height() * lines.len() as f64 + 7.0;
    writer.break_page_unless_fits(height);
    let top = writer.y;
    writer.shape(Shape::area("warn-tint", [rectangle([MARGIN, top], [MARGIN + CONTENT_WIDTH, top + height])]));
    writer.lines(&lines, [MARGIN + BOX_PADDING, top + 3.5], Anchor::Start, style);
    writer.y += height + 4.0;
}

/// Adds the facts side by side, each with its label above its value, in as many rows as they need.
fn add_facts(writer: &mut PageWriter, facts: &[Fact]) {
    let mut indent = 0.0;
    let mut row_bottom = writer.y;
    for Fact { label, value } in facts {
        let lines = writer.shaper.wrap(&truncate_to_width(value, 600), TextStyle::BODY, CONTENT_WIDTH);
        let value_width = lines.iter().map(|line| writer.shaper.width(line, TextStyle::BODY)).fold(0.0, f64::max);
        let width = value_width.max(writer.shaper.width(label, TextStyle::SMALL));
        if indent > 0.0 && indent + width > CONTENT_WIDTH {
            indent = 0.0;
            writer.y = row_bottom + 4.0;
            writer.break_page_unless_fits(90.0);
            row_bottom = writer.y;
        }
        let left = MARGIN + indent;
        let label_bottom = writer.lines(std::slice::from_ref(label), [left, writer.y], Anchor::Start, TextStyle::SMALL);
        let value_bottom = writer.lines(&lines, [left, label_bottom], Anchor::Start, TextStyle::BODY);
        row_bottom = row_bottom.max(value_bottom);
        indent += width + 18.0;
    }
    writer.y = row_bottom + 10.0;
}

/// Adds one tile at the current height. `detail` is the tile's detail, broken into lines.
fn add_tile(writer: &mut PageWriter, tile: &Tile, detail: &[String], left: f64, width: f64, height: f64) {
    let level_style = LevelStyle::of(tile.level);
    let top = writer.y;
    let bottom = top + height;
    writer.shape(Shape::area(level_style.background, [rectangle([left, top], [left + width, bottom])]));

    let text_left = left + BOX_PADDING;
    let value = format!("{}{}", level_style.marker, tile.value);
    let value_style = TextStyle { colour: level_style.colour, ..TextStyle::TILE_VALUE };
    writer.text(&tile.label, [text_left, top + 12.0], Anchor::Start, TextStyle::SMALL);
    writer.text(&value, [text_left, top + 28.0], Anchor::Start, value_style);
    writer.lines(detail, [text_left, top + 32.0], Anchor::Start, TextStyle::SMALL);

    let bar = tile.share.map(|share| rectangle([left, bottom - 3.0], [left + width * share.min(1.0), bottom]));
    let bar_colour = if tile.level.is_some() { level_style.colour } else { "running" };
    writer.shape(Shape::area(bar_colour, bar));
}

/// Adds the tiles, spread evenly over as few rows as possible.
fn add_tiles(writer: &mut PageWriter, tiles: &[Tile]) {
    let row_count = tiles.len().div_ceil(MAX_TILES_PER_ROW).max(1);
    let tiles_per_row = tiles.len().div_ceil(row_count).max(1);
    let width = (CONTENT_WIDTH + TILE_GAP) / tiles_per_row as f64 - TILE_GAP;
    let text_width = width - 2.0 * BOX_PADDING;
    for row in tiles.chunks(tiles_per_row) {
        let details: Vec<Vec<String>> =
            row.iter().map(|tile| writer.shaper.wrap(&tile.detail, TextStyle::SMALL, text_width)).collect();
        let detail_line_count = details.iter().map(Vec::len).max().unwrap_or(0);
        let height = 41.0 + TextStyle::SMALL.line_height() * detail_line_count as f64;
        writer.break_page_unless_fits(height);
        for (index, (tile, detail)) in row.iter().zip(&details).enumerate() {
            let left = MARGIN + index as f64 * (width + TILE_GAP);
            add_tile(writer, tile, detail, left, width, height);
        }
        writer.y += height + TILE_GAP;
    }
}

/// A drawing, and the note below its title.
struct Plot<'a> {
    drawing: Drawing,
    note: &'a str,
}

/// Draws a section's charts, and returns them followed by its other drawings. A single chart gets the page's width.
fn section_plots<'a>(section: &'a Section, report: &Report) -> Vec<Plot<'a>> {
    let formatter = report.time_formatter();
    let width = if section.charts.len() == 1 { CONTENT_WIDTH / PLOT_SCALE } else { Drawing::HALF_WIDTH };
    let mut plots = Vec::new();
    for chart in &section.charts {
        plots.push(Plot { drawing: plots::chart(chart, &report.changes, &formatter, width), note: &chart.note });
    }
    for drawing in &section.drawings {
        plots.push(Plot { drawing: drawing.clone(), note: "" });
    }
    plots
}

/// Puts neighbouring half-width plots in rows of two, and each wider plot in a row of its own.
fn plot_rows<'a, 'p>(plots: &'a [Plot<'p>]) -> Vec<&'a [Plot<'p>]> {
    let are_both_narrow = |a: &Plot, b: &Plot| a.drawing.width.max(b.drawing.width) <= Drawing::HALF_WIDTH;
    plots.chunk_by(are_both_narrow).flat_map(|group| group.chunks(2)).collect()
}

/// Returns the height of a row of plots, with their titles and notes.
fn plot_row_height(row: &[Plot]) -> f64 {
    row.iter().map(|plot| plot.drawing.height * PLOT_SCALE).fold(0.0, f64::max) + 30.0
}

fn add_plot_row(writer: &mut PageWriter, row: &[Plot]) {
    let height = plot_row_height(row);
    writer.break_page_unless_fits(height);
    let top = writer.y;
    for (index, Plot { drawing, note }) in row.iter().enumerate() {
        let left = MARGIN + index as f64 * (Drawing::HALF_WIDTH * PLOT_SCALE + PLOT_GAP);
        writer.text(&truncate_to_width(&drawing.title, 58), [left, top + 9.0], Anchor::Start, TextStyle::CAPTION);
        // A note that is wider than its plot is set in a smaller size.
        let mut note_style = TextStyle::SMALL;
        let fitting_size = note_style.size * drawing.width * PLOT_SCALE / writer.shaper.width(note, note_style);
        note_style.size = fitting_size.min(note_style.size);
        writer.text(note, [left, top + 18.0], Anchor::Start, note_style);
        writer.drawing(drawing, [left, top + 22.0], PLOT_SCALE);
    }
    writer.y += height;
}

fn add_listing(writer: &mut PageWriter, listing: &str) {
    for line in listing.lines().take(MAX_LISTING_LINES) {
        writer.paragraph(&line.replace('\t', "    "), TextStyle::LISTING);
    }
    let line_count = listing.lines().count();
    if line_count > MAX_LISTING_LINES {
        let note = format!("These are the first {MAX_LISTING_LINES} of {line_count} lines.");
        writer.paragraph(&note, TextStyle::CAPTION);
    }
}

fn add_section(writer: &mut PageWriter, section: &Section, report: &Report) {
    let plots = section_plots(section, report);
    let plot_rows = plot_rows(&plots);
    writer.y += 8.0;
    // The heading stays on one page with the start of the section's contents.
    let first_content_height = plot_rows.first().map_or(50.0, |row| plot_row_height(row));
    writer.break_page_unless_fits(36.0 + first_content_height);
    writer.bookmark(&section.title);
    writer.paragraph(&section.title, TextStyle::HEADING);
    if let Some(note) = &section.note {
        writer.paragraph(note, TextStyle::SMALL);
    }
    writer.y += 4.0;

    for observation in &section.observations {
        add_warning(writer, &observation.text);
    }
    for row in plot_rows {
        add_plot_row(writer, row);
    }
    for table in &section.tables {
        writer.break_page_unless_fits(56.0);
        if table.title != section.title {
            writer.paragraph(&table.title, TextStyle::CAPTION);
        }
        tables::add_table(writer, table);
    }
    if let Some(listing) = &section.listing {
        add_listing(writer, listing);
    }
}

/// Adds the report's title, subtitle and warnings.
fn add_heading(writer: &mut PageWriter, report: &Report) {
    writer.paragraph(&truncate_to_width(&report.title, 600), TextStyle::TITLE);
    if let Some(subtitle) = &report.subtitle {
        writer.paragraph(&truncate_to_width(subtitle, 1200), TextStyle::SUBTITLE);
    }
    writer.y += 8.0;
    if report.simulated {
        add_warning(writer, "Simulated data. None of these jobs, sites or people are real.");
    }
    for warning in report.selection.iter().chain(&report.warnings) {
        add_warning(writer, warning);
    }
}

fn add_footers(writer: &mut PageWriter, report: &Report, short_title: &str) {
    let page_count = writer.page_count();
    let made = report.time_formatter().format(report.made);
    for page in 0..page_count {
        writer.page = page;
        let details =
            format!("gridscope, {made}. Times are in {}. Page {} of {page_count}", report.time_zone, page + 1);
        writer.text(short_title, [MARGIN, FOOTER_BASELINE], Anchor::Start, TextStyle::SMALL);
        writer.text(&details, [MARGIN + CONTENT_WIDTH, FOOTER_BASELINE], Anchor::End, TextStyle::SMALL);
    }
}

/// Returns the bytes of a report's PDF.
pub fn pdf(report: &Report) -> Result<Vec<u8>, String> {
    let mut writer = PageWriter::new();
    add_heading(&mut writer, report);
    add_facts(&mut writer, &report.facts);
    add_tiles(&mut writer, &report.tiles);
    for section in &report.sections {
        add_section(&mut writer, section, report);
    }
    if writer.shaper.has_missing_glyphs() {
        writer.y += 8.0;
        let note = "\u{fffd} stands for a character that no font on the gateway's host has. It can still be copied.";
        writer.paragraph(note, TextStyle::SMALL);
    }
    let simulated = if report.simulated { " (simulated data)" } else { "" };
    let excerpt = if report.selection.is_some() { " (excerpt)" } else { "" };
    let short_title = format!("{}{excerpt}{simulated}", truncate_to_width(&report.title, 50));
    add_footers(&mut writer, report, &short_title);
    writer.finish(&short_title)
}
