//! Reads the output files from a batch script's `#SBATCH` lines, which Slurm's accounting does not keep.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gridscope_runtime::text;

const MAX_SCRIPT_BYTES: u64 = 32 << 10;

/// The filename patterns of `--output` and `--error`.
#[derive(Debug, Default, PartialEq)]
pub struct Streams {
    pub output: Option<String>,
    pub error: Option<String>,
}

/// Returns `None` if `path` is not a regular file that can be read.
pub fn read_streams(path: &Path) -> Option<Streams> {
    if !path.is_absolute() || !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(MAX_SCRIPT_BYTES).read_to_end(&mut start).ok()?;
    Some(parse_streams(&text::decode(&start)))
}

fn parse_streams(script: &str) -> Streams {
    let mut streams = Streams::default();
    // `sbatch` reads no directive after the first command.
    let header = script.lines().take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
    for options in header.filter_map(|line| line.strip_prefix("#SBATCH")) {
        let mut words = shlex::Shlex::new(options);
        while let Some(word) = words.next() {
            let (stream, attached) = match word.split_once('=').unwrap_or((&word, "")) {
                ("--output" | "--out", value) => (&mut streams.output, value),
                ("--error" | "--err", value) => (&mut streams.error, value),
                _ if word.starts_with("-o") => (&mut streams.output, &word[2..]),
                _ if word.starts_with("-e") => (&mut streams.error, &word[2..]),
                _ => continue,
            };
            *stream = if attached.is_empty() { words.next() } else { Some(attached.into()) };
        }
    }
    streams
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_up_to_the_first_command() {
        let streams = |output: &str, error: &str| Streams { output: Some(output.into()), error: Some(error.into()) };
        let script = "#!/bin/sh\n\n#SBATCH -J fit --output=logs/%x.out # a note\n#SBATCH -e 'my logs/%j.err'\n\
                      ##SBATCH -o unused\nfit\n#SBATCH -o late";
        assert_eq!(parse_streams(script), streams("logs/%x.out", "my logs/%j.err"));
        assert_eq!(parse_streams("#SBATCH -oa --error b --exclusive --open-mode=append"), streams("a", "b"));
        assert_eq!(parse_streams("#SBATCH --mem=1G"), Streams::default());
    }
}
