//! Removes tokens, keys and passwords from text.

use std::ops::Range;

use crate::pattern::Pattern;

pub const REDACTED: &str = "[redacted]";
/// The shortest text that counts as a secret only because it looks random.
const MIN_RANDOM_BYTES: usize = 20;
/// A random text has at least this many letters and digits in a row.
const MIN_UNBROKEN_BYTES: usize = 12;
const MIN_HEXADECIMAL_BYTES: usize = 32;
/// A text with this many underscores, and at most [`MAX_BYTES_PER_UNDERSCORE`] bytes for each, is a name made of fields.
const MIN_NAME_UNDERSCORES: usize = 4;
const MAX_BYTES_PER_UNDERSCORE: usize = 14;

/// In each pattern, the groups are the secret.
static SECRETS: [Pattern; 8] = [
    // Private keys, of which either marker may be cut off.
    Pattern::new(concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*((?:[A-Za-z0-9+/=]+(?:\s+|\\r|\\n|$)+|(?:Proc-Type|DEK-Info):.*\s+|\\n)+)|",
        r"((?:[A-Za-z0-9+/=]+(?:\r?\n|\\n))+)-----END [A-Z ]*PRIVATE KEY",
    )),
    // JSON web tokens, macaroons, the keys of clouds and forges, and HTCondor's claim ids.
    Pattern::new(concat!(
        r"(eyJ[\w-]{6,}(?:\.[\w-]+)*)|\b((?:AKIA|ASIA)[A-Z0-9]{12,}|(?:gh[pousr]_|github_pat_|xox[a-z]-|",
        r"gl(?:pat|dt|rtr?|cbt|ptt|ft|imt|oas|soat|ffct|agent)-|",
        r"AIza|ya29\.|pypi-Ag|MDA[a-zA-Z0-9]{3}G9j)[\w.-]{12,}|(?:hf_|npm_|[sr]k_live_)[A-Za-z0-9]{16,}|sk-[\w-]{20,})|",
        r"hooks\.slack\.com/(\S+)|>#\d+#\d+#(\S+)",
    )),
    // Credentials and queries in URLs.
    Pattern::new(concat!(
        r#"://([^/\s]+)@|://[^/\s:@]+:([^\s@/]*[^\s@/\d][^\s@]*)@|"#,
        r#"[\w/]\?([\w.%-]+=[^\s'"]*)"#,
    )),
    // Headers.
    Pattern::new(
        r#"(?i)(?:authorization|cookie)["']?[:=] *["']?([^"'\n]+)|\bbearer(?: +|%20)([\w.~+/=-]*[\d_][\w.~+/=-]*|[\w.~+/=-]{15,})"#,
    ),
    // A value that is assigned to a secret's name.
    Pattern::new(concat!(
        r#"(?i)(?:(?:passw(?:or)?d|passphrase|secret|(?:api|access|private)[_ -]?key|_pass|_pwd)(?:[_-]\w+)?["'\]]* *(?:=>?|:)\s*|"#,
        r#"(?:token|credentials?|authz?|_key|claimid|\bpass|\bpwd)(?:[_-]\w+)?(?:["'\]]* *=>?|["']:) *|"#,
        r#"[_-]token: *|--[\w-]*(?:password|passwd|token|secret|key)(?: +|["'], *)|sshpass +-p *)"#,
        r#"(?:"([^"\n]*)|'([^'\n]*)|(\S+))"#,
    )),
    // A value that follows a secret's name in a sentence, and is not itself a word.
    Pattern::new(concat!(
        r#"(?i)(?:token|password|secret|credentials?|api key)(?: is| was)?(?::\s*| +)["']?"#,
        r#"([\w.~+=-]*\d[^\s"']{4,}|[\w.~+=-]{4,}\d[^\s"']*|[\w.~+=-]{16,})|"#,
        r#"(?:\s-u|--user)[ =]*["']?[^\s:]+:(\S+)|\bmysql.* -p(\S+)"#,
    )),
    // The formats of YAML, XML, netrc, lftp and Oracle.
    Pattern::new(concat!(
        r"(?im)^ *token: +(\S+)$|<[\w:-]*(?:password|secret|token)>([^<\n]+)</|\blogin +\S+ +password +(\S+)|",
        r"\blftp .*-u *[^\s,]+,(\S+)|(?:oracle://|sqlplus +(?:-\w+ +)*)\w+/([^\s@]+)",
    )),
    // What `set -x` and `env` print for a secret. The value may have spaces.
    Pattern::new(concat!(
        r"(?m)^ *(?:\++ +(?:\w+ +(?:-\w+ +)?)?'?(?i:\w*(?:key|pass|pwd|auth|cred|token|secret)\w*)|",
        r"[A-Z_]*(?:PASSWORD|SECRET|TOKEN)[A-Z_]*)=(.+)",
    )),
];

/// Ordinary text that [`SECRETS`] also matches. A match is kept only if it lies wholly within such a text.
static ORDINARY: Pattern = Pattern::new(concat!(
    r#"\b(?:OLD)?PWD=/[\w./-]*|\bsk-[a-z_-]+|://git@|docker://[\w./-]+@sha256:|\(error token is "[^"]*"\)|"#,
    r": (?:Permission denied|No such file|Is a directory)|\?(?:tried|pack|scitag\.flow)=[\w.,+:-]*|",
    r#"(?i:_(?:file|path|dir)=["']?/[\w./-]+|pass=\d\d?\b|\btoken \d{1,5}\b|"#,
    r"\b(?:(?:pad|eos|bos|unk|sep|cls|mask)_token(?:_id)?|(?:sort|primary|foreign|group|partition|label)_key|",
    r"tokenizers?(?:_\w+)?|keywords?|authors?|bypass(?:_\w+)?)=[^\s,;&]+)",
));
/// Paths that look random but are public: CMS data sets, and the folders of Nextflow, Spack, Julia and rustc.
static PUBLIC_PATH: Pattern = Pattern::new(concat!(
    r"/store/(?:mc|data|himc|hidata|relval)/[\w./-]+|/work/[0-9a-f]{2}/[0-9a-f]{30}\b|",
    r"spack[\w./+-]*-[a-z2-7]{32}\b|/(?:artifacts|rustc)/[0-9a-f]{40}/",
));

/// Replaces tokens, keys, passwords and long random strings with `[redacted]`.
pub fn redact(text: &str) -> String {
    let mut secrets = Vec::new();
    for pattern in SECRETS.iter().filter(|pattern| pattern.is_match(text)) {
        for captures in pattern.regex().captures_iter(text.as_bytes()) {
            for group in captures.iter().skip(1).flatten() {
                secrets.push(group.start()..group.start() + group.as_bytes().trim_ascii_end().len());
            }
        }
    }
    let mut secrets = outside(&ORDINARY, text, secrets);
    secrets.extend(outside(&PUBLIC_PATH, text, random_ranges(text)));
    secrets.sort_by_key(|range| range.start);
    let mut redacted = String::with_capacity(text.len());
    let mut copied_end = 0;
    for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
        if secret.start > copied_end || redacted.is_empty() {
            redacted.push_str(text.get(copied_end..secret.start).unwrap_or_default());
            redacted.push_str(REDACTED);
        }
        copied_end = copied_end.max(secret.end);
    }
    redacted + text.get(copied_end..).unwrap_or_default()
}

/// Drops each range that lies wholly within a match of `exception`.
fn outside(exception: &Pattern, text: &str, mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    if !ranges.is_empty() {
        for found in exception.regex().find_iter(text.as_bytes()) {
            ranges.retain(|range| range.start < found.start() || range.end > found.end());
        }
    }
    ranges
}

/// Returns the places of the strings that look random. Of a path, only the random parts are returned.
fn random_ranges(text: &str) -> Vec<Range<usize>> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/_-".contains(byte);
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in text.as_bytes().split(|byte| !is_base64(byte)) {
        // No Base64 alphabet has both a slash and an underscore or a hyphen.
        let slashes = count(run, b'/');
        let is_path = slashes * 10 > run.len() || (slashes > 1 && run.iter().any(|byte| b"_-".contains(byte)));
        if !is_path && looks_random(run) {
            ranges.push(start..start + run.len());
        } else if run.len() >= MIN_RANDOM_BYTES {
            let mut part_start = start;
            for part in run.split(|byte| *byte == b'/') {
                if looks_random(part) || part.split(|byte| !byte.is_ascii_alphanumeric()).any(is_random_word) {
                    ranges.push(part_start..part_start + part.len());
                }
                part_start += part.len() + 1;
            }
        }
        start += run.len() + 1;
    }
    ranges
}

fn count(text: &[u8], wanted: u8) -> usize {
    text.iter().filter(|byte| **byte == wanted).count()
}

fn is_random_word(word: &[u8]) -> bool {
    looks_random(word) || (word.len() >= MIN_HEXADECIMAL_BYTES && word.iter().all(u8::is_ascii_hexdigit))
}

/// Tells random text from names by how often it changes between cases and digits, and by how little of it is words.
fn looks_random(text: &[u8]) -> bool {
    let is_cpp_symbol = text.starts_with(b"_Z") || text.starts_with(b"ZN");
    let underscores = count(text, b'_');
    let has_fields = underscores >= MIN_NAME_UNDERSCORES && underscores * MAX_BYTES_PER_UNDERSCORE >= text.len();
    if text.len() < MIN_RANDOM_BYTES || is_cpp_symbol || has_fields || is_uuid(text) {
        return false;
    }
    if !text.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| word.len() >= MIN_UNBROKEN_BYTES) {
        return false;
    }
    let is_change = |pair: &&[u8]| {
        let changes_case = pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        changes_case
            || (pair.iter().all(u8::is_ascii_alphanumeric) && pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
    };
    let change_percent = 100 * text.windows(2).filter(is_change).count() / text.len();
    let is_word = |letters: &&[u8]| letters.len() >= 3 && letters.iter().any(|letter| b"aeiou".contains(letter));
    let word_bytes: usize = text.split(|byte| !byte.is_ascii_lowercase()).filter(is_word).map(<[u8]>::len).sum();
    let word_percent = 100 * word_bytes / text.len();
    change_percent >= 33 || (change_percent >= 20 && word_percent < 28)
}

/// Whether the text ends in a UUID, as the names of many data files do.
fn is_uuid(text: &[u8]) -> bool {
    let name = text.rsplit(|byte| matches!(byte, b'/' | b'_')).next().unwrap_or_default();
    name.split(|byte| *byte == b'-').map(<[u8]>::len).eq([8, 4, 4, 4, 12])
}
