//! Command lines and environments in HTCondor's quoting: words split at white space, single quotes group, and a
//! doubled quote is a literal one.

use std::collections::BTreeMap;

use crate::Value;

pub fn split(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quoted = false;
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte.is_ascii_whitespace() && !quoted {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        if byte != b'\'' || (quoted && bytes.next_if_eq(&b'\'').is_some()) {
            word.push(byte);
        } else {
            quoted = !quoted;
        }
    }
    words.extend(word);
    (!quoted).then_some(words)
}

fn quote_all<'a>(words: impl Iterator<Item = &'a [u8]>) -> Value {
    let quote = |word: &[u8]| {
        let mut out = Vec::new();
        let special = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'\'';
        for run in word.chunk_by(|a, b| special(a) == special(b)) {
            let mark: &[u8] = if special(&run[0]) { b"'" } else { b"" };
            let doubled = run.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&b"''"[..]);
            out.extend([mark, &doubled, mark].concat());
        }
        if word.is_empty() { b"''".to_vec() } else { out }
    };
    Value::string(words.map(quote).collect::<Vec<_>>().join(&b' '))
}

pub fn join(words: &[Value]) -> Option<Value> {
    Some(quote_all(words.iter().map(Value::as_bytes).collect::<Option<Vec<_>>>()?.into_iter()))
}

/// Formats an environment, sorted by name. The last setting of a name wins.
fn environment<'a>(settings: impl Iterator<Item = &'a [u8]>) -> Option<Value> {
    let named =
        settings.map(|setting| Some((&setting[..memchr::memchr(b'=', setting).filter(|at| *at > 0)?], setting)));
    Some(quote_all(named.collect::<Option<BTreeMap<_, _>>>()?.into_values()))
}

/// Converts an environment from the old form, such as `A=1;B=2`.
pub fn environment_from_v1(old: &[u8]) -> Option<Value> {
    environment(old.split(|byte| *byte == b';').map(<[u8]>::trim_ascii_start).filter(|setting| !setting.is_empty()))
}

pub fn merge_environments(values: &[Value]) -> Option<Value> {
    let defined = values.iter().filter(|value| !value.is_undefined());
    let settings = defined.map(|value| split(value.as_bytes()?)).collect::<Option<Vec<_>>>()?;
    environment(settings.iter().flatten().map(Vec::as_slice))
}
