//! Searches a run's files, or a text, for the error.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::RunError;

use crate::catalogue::Catalogue;
use crate::choice::{self, CONCLUSIVE_SCORE};
use crate::files::{Access, FileState, OpenFile, ReadError, Window};
use crate::lines::Lines;
use crate::run_error;

/// How far a file server's clock may be behind the scheduler's.
const MAX_CLOCK_SKEW_SECONDS: i64 = 10;
/// How much better an error in a later file must score, if it is not conclusive, to replace an earlier file's error.
const LATER_FILE_HANDICAP: i64 = 20;

/// A file that may hold a run's error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunFile {
    pub path: PathBuf,
    /// The modification times with which the file is this run's.
    pub modified: RangeInclusive<UnixSeconds>,
}

/// The result of a search in a run's files.
#[derive(Debug, Default)]
pub struct FileSearch {
    /// The error, and the state of the file that has it.
    pub found: Option<(RunError, FileState)>,
    pub skipped: Vec<(PathBuf, ReadError)>,
}

impl Catalogue {
    /// Returns the best error in a run's files. Give the standard error first.
    ///
    /// `run` goes from the attempt's start to its end. A file that was last modified before the run is skipped, but a
    /// newer file is not.
    pub fn find_in_files(
        &self,
        paths: &[PathBuf],
        access: Access,
        run: Option<RangeInclusive<UnixSeconds>>,
    ) -> Option<RunError> {
        let earliest = run.map_or(UnixSeconds::MIN, |run| run.start().saturating_sub(MAX_CLOCK_SKEW_SECONDS));
        let run_file = |path: &PathBuf| RunFile { path: path.clone(), modified: earliest..=UnixSeconds::MAX };
        let files: Vec<RunFile> = paths.iter().map(run_file).collect();
        self.search_files(&files, access).found.map(|(error, _)| error)
    }

    /// Like [`Self::find_in_files`], but with exact limits on each file's time, and with the reasons for skipped files.
    pub fn search_files(&self, files: &[RunFile], access: Access) -> FileSearch {
        let mut search = FileSearch::default();
        let mut score_to_beat = 0;
        for file in files {
            let (window, state) = match read(file, access) {
                Ok(content) => content,
                Err(error) => {
                    search.skipped.push((file.path.clone(), error));
                    continue;
                }
            };
            let lines = Lines::new(&window);
            let Some(choice) = choice::choose(self, &lines) else { continue };
            let is_conclusive = choice.score >= CONCLUSIVE_SCORE;
            if is_conclusive || choice.score > score_to_beat {
                let mut error = run_error::build(&choice.candidate, &lines);
                error.text.file = file.path.display().to_string();
                search.found = Some((error, state));
                score_to_beat = choice.score + LATER_FILE_HANDICAP;
            }
            if is_conclusive {
                break;
            }
        }
        search
    }

    /// Returns the best error in a text, such as an exception message from a job's ad.
    pub fn find_in_text(&self, text: &str) -> Option<RunError> {
        let window = Window::of_text(text);
        let lines = Lines::new(&window);
        choice::choose(self, &lines).map(|choice| run_error::build(&choice.candidate, &lines))
    }
}

fn read(file: &RunFile, access: Access) -> Result<(Window, FileState), ReadError> {
    let open_file = OpenFile::open(&file.path, access)?;
    let state = open_file.state;
    if !file.modified.contains(&state.modified) {
        return Err(ReadError::OtherRun);
    }
    Ok((open_file.read_window()?, state))
}
