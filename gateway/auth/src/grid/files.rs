//! Parses the text files of a grid host: signing policies, namespaces, `.lsc` files and the grid-mapfile.

use super::name::normalized;

/// A rule that permits a CA to sign some subjects, or forbids it.
pub struct SigningRule {
    pub issuer: String,
    /// A pattern in which `*` stands for any text.
    pub subject_pattern: String,
    pub permits: bool,
}

/// The certificate of a VOMS server, as an `.lsc` file names it.
#[derive(PartialEq)]
pub struct VomsSigner {
    pub subject: String,
    pub issuer: String,
}

/// One line of the grid-mapfile.
#[derive(Debug, PartialEq)]
pub struct GridMapEntry {
    /// The certificate's subject, in lower case.
    pub subject: String,
    pub accounts: Vec<String>,
}

/// Returns the trimmed lines that are not empty and not comments, with their line numbers.
fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.lines().map(str::trim));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Parses a CA's `.signing_policy` file.
pub fn signing_policy(text: &str) -> Vec<SigningRule> {
    let mut rules = Vec::new();
    let mut issuer = None;
    let mut permits = false;
    for (_, line) in content_lines(text) {
        let value = single_quoted_value(line).unwrap_or_default();
        if line.starts_with("access_id_CA") {
            issuer = Some(normalized(value));
            permits = false;
        } else if line.starts_with("pos_rights") {
            permits = line.contains("CA:sign");
        } else if line.starts_with("neg_rights") {
            permits = false;
        } else if line.starts_with("cond_subjects")
            && let Some(issuer) = &issuer
        {
            for pattern in subject_patterns(value) {
                rules.push(SigningRule { issuer: issuer.clone(), subject_pattern: normalized(pattern), permits });
            }
        }
    }
    rules
}

/// Returns the text between a line's first and last apostrophe. A name can contain apostrophes itself.
fn single_quoted_value(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once('\'')?;
    let (value, _) = rest.rsplit_once('\'')?;
    Some(value)
}

/// Splits the value of `cond_subjects`, which is one bare pattern or several patterns in double quotes.
fn subject_patterns(value: &str) -> Vec<&str> {
    if value.contains('"') { value.split('"').skip(1).step_by(2).collect() } else { vec![value] }
}

/// Parses a CA's `.namespaces` file. A line that ends in a backslash continues on the next line.
pub fn namespaces(text: &str) -> Vec<SigningRule> {
    let mut joined = String::new();
    for (_, line) in content_lines(text) {
        if let Some(start) = line.strip_suffix('\\') {
            joined.push_str(start);
            joined.push(' ');
        } else {
            joined.push_str(line);
            joined.push('\n');
        }
    }
    joined.lines().filter_map(namespace_rule).collect()
}

/// Parses `TO Issuer "ISSUER" PERMIT Subject "PATTERN"`. The patterns are regular expressions in name only: `.*` is
/// their only wildcard, and brackets are literal.
fn namespace_rule(line: &str) -> Option<SigningRule> {
    let parts: Vec<&str> = line.split('"').collect();
    let [_, issuer, verb, pattern, _] = parts[..] else { return None };
    let pattern = pattern.replace(".*", "*").replace("\\.", ".");
    Some(SigningRule {
        issuer: normalized(issuer),
        subject_pattern: normalized(&pattern),
        permits: verb.trim().to_ascii_uppercase().starts_with("PERMIT"),
    })
}

/// Parses an `.lsc` file. Each chain in it starts with a subject and its issuer, and dashes separate the chains.
pub fn voms_signers(text: &str) -> Vec<VomsSigner> {
    let lines: Vec<&str> = content_lines(text).map(|(_, line)| line.trim_matches('"')).collect();
    let mut signers = Vec::new();
    for chain in lines.split(|line| line.starts_with("--")) {
        if let [subject, issuer, ..] = chain {
            signers.push(VomsSigner { subject: normalized(subject), issuer: normalized(issuer) });
        }
    }
    signers
}

/// Parses the grid-mapfile. A line that cannot be used gives an error message, and does not affect other lines.
pub fn grid_map(text: &str) -> Vec<Result<GridMapEntry, String>> {
    let mut entries = Vec::new();
    // A bare carriage return ends no line. Other tools take the text after it in a comment as part of the comment, so
    // that text must not map anyone here.
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim().contains('\r') {
            entries.push(Err(format!("line {number} holds a carriage return: end lines with LF or CRLF")));
        }
    }
    for (number, line) in content_lines(text) {
        if !line.contains('\r') {
            entries.push(grid_map_entry(number, line));
        }
    }
    entries
}

fn grid_map_entry(number: usize, line: &str) -> Result<GridMapEntry, String> {
    let malformed = || format!("line {number} is not UTF-8 of the form \"SUBJECT\" ACCOUNT,ACCOUNT");
    let subject_and_rest = match line.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"'),
        None => line.split_once(char::is_whitespace),
    };
    let (subject, rest) = subject_and_rest.ok_or_else(malformed)?;
    let before_comment = rest.split('#').next().unwrap_or_default();
    let accounts: Vec<&str> = before_comment.split(',').map(str::trim).filter(|account| !account.is_empty()).collect();

    let has_bad_account = accounts.iter().any(|account| account.contains(char::is_whitespace) || account.contains('"'));
    let has_invalid_utf8 = line.contains(char::REPLACEMENT_CHARACTER);
    if accounts.is_empty() || has_bad_account || !subject.trim_start().starts_with('/') || has_invalid_utf8 {
        return Err(malformed());
    }
    if let Some(lookalike) = subject.chars().find(|character| is_lookalike(*character)) {
        let code = u32::from(lookalike);
        return Err(format!(
            "line {number} has U+{code:04X} in its subject: type it again, or write the bytes as \\xNN"
        ));
    }
    // `.name` is a pool of accounts that are leased in turn, so it identifies no one's jobs.
    let personal_accounts = accounts.into_iter().filter(|account| !account.starts_with('.'));
    Ok(GridMapEntry {
        subject: normalized(subject).to_ascii_lowercase(),
        accounts: personal_accounts.map(str::to_owned).collect(),
    })
}

/// Whether a character is a no-break space, a zero-width space or a combining accent. A subject with such a character
/// looks like the subject in a certificate, but does not match it.
fn is_lookalike(character: char) -> bool {
    matches!(character, '\u{a0}' | '\u{200b}' | '\u{300}'..='\u{36f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses a grid-mapfile, and keeps only the start of each error message.
    fn parse(text: &str) -> Vec<Result<GridMapEntry, String>> {
        grid_map(text).into_iter().map(|entry| entry.map_err(|problem| problem[..16].to_owned())).collect()
    }

    #[test]
    fn a_grid_map_line_that_could_map_no_one_is_reported() {
        let text = "\"CN=A,DC=org\" ada\n\"/DC=org/CN=A\" \"ada\"\n\"/DC=org/CN=A\" # ada\n\"/DC=org/CN=A\" .pool,ada,";
        let malformed = |line: usize| Err(format!("line {line} is not UT"));
        let mapped = Ok(GridMapEntry { subject: "/dc=org/cn=a".into(), accounts: vec!["ada".into()] });
        assert_eq!(parse(text), [malformed(1), malformed(2), malformed(3), mapped]);
        assert_eq!(parse("# people\r\"/CN=A\" ada\r"), [Err("line 1 holds a c".into())]);
        let lookalikes = [Err("line 1 has U+00A".into()), Err("line 2 has U+030".into())];
        assert_eq!(parse("\"/CN=A\u{a0}B\" ada\r\n\"/CN=Zoe\u{308}\" zoe\r\n"), lookalikes);
    }
}
