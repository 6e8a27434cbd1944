//! Distinguished names in the slash form that grid tools use, such as `/DC=org/DC=example/CN=Alice Adams`.

use x509_parser::asn1_rs::Oid;

use super::der::{Element, elements};

/// The OID of `CN`.
pub const COMMON_NAME: &[u8] = &[85, 4, 3];
/// The OIDs of the attributes in a name, each with its label in slash form.
const LABELS: [(&[u8], &str); 20] = [
    (COMMON_NAME, "CN"),
    (&[85, 4, 4], "SN"),
    (&[85, 4, 5], "serialNumber"),
    (&[85, 4, 6], "C"),
    (&[85, 4, 7], "L"),
    (&[85, 4, 8], "ST"),
    (&[85, 4, 9], "street"),
    (&[85, 4, 10], "O"),
    (&[85, 4, 11], "OU"),
    (&[85, 4, 12], "title"),
    (&[85, 4, 13], "description"),
    (&[85, 4, 15], "businessCategory"),
    (&[85, 4, 17], "postalCode"),
    (&[85, 4, 42], "GN"),
    (&[85, 4, 46], "dnQualifier"),
    (&[85, 4, 97], "organizationIdentifier"),
    (&[42, 134, 72, 134, 247, 13, 1, 9, 2], "unstructuredName"),
    (&[42, 134, 72, 134, 247, 13, 1, 9, 1], "emailAddress"),
    (&[9, 146, 38, 137, 147, 242, 44, 100, 1, 1], "UID"),
    (&[9, 146, 38, 137, 147, 242, 44, 100, 1, 25], "DC"),
];
/// Other tools' spellings of a label, each with the spelling that is used here.
const SYNONYMS: [(&str, &str); 3] = [("/Email=", "/emailAddress="), ("/E=", "/emailAddress="), ("/USERID=", "/UID=")];

/// Converts the content of a DER `Name` to slash form, as OpenSSL 3 writes it. A backslash is escaped
/// too, so that one value cannot pass for two.
pub fn slash_form(name: &[u8]) -> Option<String> {
    let mut text = String::new();
    for set in elements(name)? {
        for (position, attribute) in set.children()?.iter().enumerate() {
            let [oid, value] = attribute.fields()?;
            text.push(if position == 0 { '/' } else { '+' });
            push_label(&mut text, oid.content);
            text.push('=');
            for &byte in value.content {
                match byte {
                    b'/' | b'+' => push_with_backslash(&mut text, byte),
                    b' '..=b'~' if byte != b'\\' => text.push(byte.into()),
                    _ => push_as_hex(&mut text, byte),
                }
            }
        }
    }
    Some(text)
}

/// Converts a whole DER `Name`, with its tag and length, to slash form.
pub fn of_der(name: &[u8]) -> Option<String> {
    slash_form(Element::parse(name)?.content)
}

fn push_label(text: &mut String, oid: &[u8]) {
    match LABELS.iter().find(|(known, _)| *known == oid) {
        Some((_, label)) => text.push_str(label),
        None => text.push_str(&Oid::new(oid.into()).to_id_string()),
    }
}

fn push_with_backslash(text: &mut String, byte: u8) {
    text.push('\\');
    text.push(byte.into());
}

fn push_as_hex(text: &mut String, byte: u8) {
    text.push_str(&format!("\\x{byte:02X}"));
}

/// Converts a name that a person or another tool wrote to the spelling of [`slash_form`].
pub fn normalized(written: &str) -> String {
    let written = written.trim();
    let mut name = String::new();
    for (offset, byte) in written.bytes().enumerate() {
        match byte {
            // Older tools do not escape the slash in `CN=host/node.example.org`.
            b'/' | b'+' if !name.ends_with('\\') && !starts_attribute(&written[offset + 1..]) => {
                push_with_backslash(&mut name, byte);
            }
            ..0x80 => name.push(byte.into()),
            _ => push_as_hex(&mut name, byte),
        }
    }
    for (synonym, label) in SYNONYMS {
        name = name.replace(synonym, label);
    }
    name
}

/// Whether the text after a `/` or `+` starts a new attribute, and does not continue a value. In a pattern, `*` can
/// stand for a label.
fn starts_attribute(text: &str) -> bool {
    let part = text.split(['/', '+']).next().unwrap_or_default();
    part.is_empty() || part.contains(['=', '*'])
}

/// Returns the ways in which a scheduler may have written a normalized name.
pub fn spellings(name: &str) -> Vec<String> {
    let mut spellings = vec![name.to_owned()];
    for (synonym, label) in SYNONYMS {
        spellings.push(name.replace(label, synonym));
    }
    // A spelling with fewer escapes is used only if it cannot be taken for another name.
    let unescaped = name.replace("\\/", "/").replace("\\+", "+");
    if normalized(&unescaped) == name {
        spellings.push(unescaped);
    }
    let in_utf8: Vec<String> = spellings.iter().filter_map(|spelling| decode_hex_escapes(spelling)).collect();
    spellings.extend(in_utf8.into_iter().filter(|spelling| normalized(spelling) == name));
    spellings.sort();
    spellings.dedup();
    spellings
}

/// Replaces escapes such as `\xC3\xAB` with their bytes. Returns `None` if the result is not UTF-8.
fn decode_hex_escapes(name: &str) -> Option<String> {
    let mut parts = name.split("\\x");
    let mut bytes: Vec<u8> = parts.next()?.into();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Whether a name matches a pattern in which `*` stands for any text. Case is ignored, as in Globus.
pub fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    let name = name.to_ascii_lowercase();
    let mut literals = pattern.split('*');
    let prefix = literals.next().unwrap_or_default();
    let Some(mut rest) = name.strip_prefix(prefix) else { return false };
    let Some(suffix) = literals.next_back() else { return rest.is_empty() };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(suffix)
}
