//! HTCondor's XML, rewritten tag by tag into the new syntax, whose escapes its strings already use.

use std::io;
use std::io::Read;

use super::{Next, Reader};
use crate::{Ad, Syntax};

impl<R: Read> Reader<R> {
    pub(super) fn read_xml(&mut self, ad: &mut Ad) -> io::Result<Next> {
        ad.reset(Syntax::New);
        if !self.skip_to(b"<c>")? {
            return Ok(Next::End);
        }
        self.ad_line = self.line;
        let mut rewritten = Vec::new();
        let (mut at, mut depth, mut expects_ad) = (0, 0, true);
        loop {
            let Some((text, tag)) = next_tag(&self.pending()[at..]) else {
                let too_large = self.is_over_limit();
                if !too_large && self.fill()? {
                    continue;
                }
                self.skip(at);
                self.skip_to(b"\n<c>")?;
                return Ok(if too_large { self.too_large() } else { self.damaged(self.ad_line, "the ad has no </c>") });
            };
            if tag.contains(&b'<') || (tag == b"c" && depth > 0 && (!expects_ad || text.ends_with(b"\n"))) {
                self.skip(at);
                return Ok(self.damaged(self.ad_line, "the ad has no </c>"));
            }
            // A nested ad is an attribute's value or a list's element.
            rewrite(text, tag, &mut rewritten);
            expects_ad =
                matches!(rewritten.last(), Some(b'=' | b'{' | b',')) && !matches!(tag, b"s" | b"i" | b"r" | b"e");
            at += text.len() + tag.len() + 2;
            depth += i32::from(tag == b"c") - i32::from(tag == b"/c");
            if depth == 0 {
                self.skip(at);
                return Ok(match Ad::parse(&rewritten) {
                    Ok(parsed) => {
                        *ad = parsed;
                        Next::Ad
                    }
                    Err(damage) => self.damaged(self.ad_line, damage.problem),
                });
            }
        }
    }
}

/// Returns the text before the next tag, and what is between that tag's angle brackets.
fn next_tag(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let open = memchr::memchr(b'<', input)?;
    let length = memchr::memchr(b'>', &input[open..])?;
    Some((&input[..open], &input[open + 1..open + length]))
}

fn rewrite(text: &[u8], tag: &[u8], out: &mut Vec<u8>) {
    let text = || unescape(text);
    let quoted = || [b"\"", &replace(&text(), b"\"", b"\\\"")[..], b"\""].concat();
    match tag {
        b"c" => out.push(b'['),
        b"l" => out.push(b'{'),
        b"/c" => out.extend(b"],"),
        b"/l" => out.extend(b"},"),
        b"/a" => {
            out.pop_if(|byte| *byte == b',');
            out.push(b';');
        }
        b"/s" | b"s/" => out.extend([&quoted()[..], b","].concat()),
        b"/r" if !text().iter().any(u8::is_ascii_digit) => out.extend([b"real(", &quoted()[..], b"),"].concat()),
        b"/i" | b"/r" | b"/e" => out.extend([&text()[..], b","].concat()),
        b"/at" => out.extend([b"absTime(", &quoted()[..], b"),"].concat()),
        b"/rt" => out.extend([b"relTime(", &quoted()[..], b"),"].concat()),
        b"un/" => out.extend(b"undefined,"),
        b"er/" => out.extend(b"error,"),
        [b'b', b' ', rest @ ..] => out.extend(if rest.starts_with(b"v=\"t") { &b"true,"[..] } else { b"false," }),
        [b'a', b' ', b'n', b'=', b'"', name @ .., b'"'] => out.extend([b"'", &unescape(name)[..], b"'="].concat()),
        _ => {}
    }
}

fn unescape(text: &[u8]) -> Vec<u8> {
    let entities: [(&[u8], &[u8]); 5] =
        [(b"&lt;", b"<"), (b"&gt;", b">"), (b"&quot;", b"\""), (b"&apos;", b"'"), (b"&amp;", b"&")];
    if !text.contains(&b'&') {
        return text.to_vec();
    }
    entities.iter().fold(text.to_vec(), |text, (entity, character)| replace(&text, entity, character))
}

fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut done = 0;
    for found in memchr::memmem::find_iter(text, from) {
        out.extend([&text[done..found], to].concat());
        done = found + from.len();
    }
    out.extend(&text[done..]);
    out
}
