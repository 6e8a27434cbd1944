//! Keeps users' text from being interpreted by a shell or a configuration file.

/// Whether a name has no character that a shell or a configuration file would interpret.
pub(super) fn is_safe_to_paste(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "_.:+-".contains(character))
}

/// Quotes text as one word for a POSIX shell. Returns `None` for text with a control character, which cannot be pasted
/// safely, and for text that was cut or withheld.
pub(super) fn shell_word(text: &str) -> Option<String> {
    if text.contains(char::is_control)
        || text.contains(['…', char::REPLACEMENT_CHARACTER])
        || text.contains("[withheld]")
    {
        return None;
    }
    Some(shlex::try_quote(text).ok()?.into_owned())
}
