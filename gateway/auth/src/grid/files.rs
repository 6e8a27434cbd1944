//! The text files of a grid host: signing policies, namespaces, `.lsc` files and the grid-mapfile.

use super::name::normalized;

/// What a CA may, or may not, sign. `*` in `subjects` stands for any text.
pub struct Rule {
    pub issuer: String,
    pub subjects: String,
    pub permits: bool,
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// What stands between each pair of `quote`s.
fn quoted(text: &str, quote: char) -> impl Iterator<Item = &str> {
    text.split(quote).skip(1).step_by(2)
}

pub fn signing_policy(text: &str) -> Vec<Rule> {
    let mut rules = Vec::new();
    let (mut issuer, mut permits) = (None, false);
    for (_, line) in lines(text) {
        // A name may hold an apostrophe, so the value runs to the last one.
        let value = line.split_once('\'').and_then(|(_, rest)| rest.rsplit_once('\'')).map_or("", |(value, _)| value);
        if line.starts_with("access_id_CA") {
            (issuer, permits) = (Some(normalized(value)), false);
        } else if line.starts_with("pos_rights") || line.starts_with("neg_rights") {
            permits = line.starts_with("pos") && line.contains("CA:sign");
        } else if let Some(issuer) = issuer.as_ref().filter(|_| line.starts_with("cond_subjects")) {
            let patterns: Vec<&str> = if value.contains('"') { quoted(value, '"').collect() } else { vec![value] };
            rules.extend(patterns.into_iter().map(|pattern| Rule {
                issuer: issuer.clone(),
                subjects: normalized(pattern),
                permits,
            }));
        }
    }
    rules
}

/// The patterns are regular expressions in name only: `.*` is their one wildcard, and brackets are literal.
pub fn namespaces(text: &str) -> Vec<Rule> {
    let joined: String = lines(text)
        .map(|(_, line)| line.strip_suffix('\\').map_or_else(|| format!("{line}\n"), |start| format!("{start} ")))
        .collect();
    let rule = |line: &str| {
        let [_, issuer, verb, pattern, _] = line.split('"').collect::<Vec<_>>().try_into().ok()?;
        let subjects = normalized(&pattern.replace(".*", "*").replace("\\.", "."));
        Some(Rule {
            issuer: normalized(issuer),
            subjects,
            permits: verb.trim().to_ascii_uppercase().starts_with("PERMIT"),
        })
    };
    joined.lines().filter_map(rule).collect()
}

/// Each allowed signer's subject and issuer.
pub fn voms_signers(text: &str) -> Vec<(String, String)> {
    let names: Vec<&str> = lines(text).map(|(_, line)| line.trim_matches('"')).collect();
    let signer = |chain: &[&str]| Some((normalized(chain.first()?), normalized(chain.get(1)?)));
    names.split(|line| line.starts_with("--")).filter_map(signer).collect()
}

/// Each subject, in lower case, with its accounts; or what is wrong with a line.
pub fn grid_map(text: &str) -> impl Iterator<Item = Result<(String, Vec<String>), String>> {
    // Other tools take what follows in a comment for part of that, so it must not map anyone here.
    let hidden = (1..).zip(text.lines()).filter(|(_, line)| line.trim().contains('\r'));
    let hidden =
        hidden.map(|(number, _)| Err(format!("line {number} holds a carriage return: end lines with LF or CRLF")));
    hidden.chain(lines(text).filter(|(_, line)| !line.contains('\r')).map(|(number, line)| {
        let malformed = || format!("line {number} is not UTF-8 of the form \"SUBJECT\" ACCOUNT,ACCOUNT");
        let parts =
            line.strip_prefix('"').map_or_else(|| line.split_once(char::is_whitespace), |rest| rest.split_once('"'));
        let (subject, accounts) = parts.filter(|(_, accounts)| !accounts.trim().is_empty()).ok_or_else(malformed)?;
        // `.name` is a pool of accounts that are leased in turn, so it names no one's jobs.
        let accounts = accounts.split('#').next().unwrap_or_default().split(',').map(str::trim);
        let is_no_name = |account: &str| account.contains(char::is_whitespace) || account.contains('"');
        let has_accounts = !accounts.clone().any(is_no_name) && accounts.clone().any(|account| !account.is_empty());
        if !has_accounts || !subject.trim_start().starts_with('/') || line.contains('\u{fffd}') {
            return Err(malformed());
        }
        // A no-break space and an accent of its own look like what a certificate has, and do not match it.
        if let Some(odd) = subject.chars().find(|it| matches!(it, '\u{a0}' | '\u{200b}' | '\u{300}'..='\u{36f}')) {
            let code = u32::from(odd);
            return Err(format!(
                "line {number} has U+{code:04X} in its subject: type it again, or write the bytes as \\xNN"
            ));
        }
        let own = accounts.filter(|account| !account.is_empty() && !account.starts_with('.'));
        Ok((normalized(subject).to_ascii_lowercase(), own.map(str::to_owned).collect()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_map_line_that_could_map_no_one_is_named() {
        let text = "\"CN=A,DC=org\" ada\n\"/DC=org/CN=A\" \"ada\"\n\"/DC=org/CN=A\" # ada\n\"/DC=org/CN=A\" .pool,ada,";
        let mapped = Ok(("/dc=org/cn=a".into(), vec!["ada".into()]));
        let lines = |text| Vec::from_iter(grid_map(text).map(|it| it.map_err(|problem| problem[..16].to_owned())));
        let [first, second, third] = [1, 2, 3].map(|line| Err(format!("line {line} is not UT")));
        assert_eq!(lines(text), [first, second, third, mapped]);
        assert_eq!(lines("# people\r\"/CN=A\" ada\r"), [Err("line 1 holds a c".into())]);
        let odd = ["line 1 has U+00A", "line 2 has U+030"].map(|problem| Err(problem.into()));
        assert_eq!(lines("\"/CN=A\u{a0}B\" ada\r\n\"/CN=Zoe\u{308}\" zoe\r\n"), odd);
    }
}
