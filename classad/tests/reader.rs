use std::io::Read;

use classad::{Ad, Context, Next, Reader};

/// Returns the value of `name` in each ad, and `line N` for each damaged ad.
fn values(source: impl Read, name: &str) -> Vec<String> {
    let (mut reader, mut ad, mut found) = (Reader::new(source), Ad::default(), Vec::new());
    loop {
        match reader.read(&mut ad).unwrap() {
            Next::Ad => found.push(Context::new(&ad).attribute(name).unwrap().to_string()),
            Next::Damaged(damage) => found.push(format!("line {}", damage.line)),
            Next::End => return found,
        }
    }
}

/// Hands out one byte at a time, so that every token straddles a buffer's end.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        Read::take(&mut self.0, 1).read(buffer)
    }
}

#[test]
fn every_syntax_reads_alike() {
    let old = "A = \"C:\\new \\\"x\\\" ü]}\"\nb = { 1,[ c = 2 ] }\n\nA = b + 1\nB = 1\n";
    let new = "{\n[ A = \"C:\\\\new \\\"x\\\" \\303\\274]}\"; /* ] \" */ b = { 1,[ c = 2 ] } ]\n,\n[ A = b + 1; // ]\n B = 1; ]\n}";
    let json = "[\n{\n \"A\": \"C:\\\\new \\\"x\\\" \\u00fc]}\",\n \"b\": [1, {\"c\": 2}]\n},\n{\"A\": \"\\/Expr(b + 1)\\/\", \"B\": 1}\n]";
    let xml = "<?xml version=\"1.0\"?>\n<classads>\n<c><a n=\"A\"><s>C:\\\\new &quot;x\" \\303\\274]}</s></a>\
        <a n=\"b\"><l><i>1</i><c><a n=\"c\"><i>2</i></a></c></l></a></c>\n<c><a n=\"A\"><e>b + 1</e></a><a n=\"B\"><i>1</i></a></c>";
    for text in [old, new, json, xml] {
        let padded = text.replacen('\n', &format!("{}\n", " ".repeat(if text == old { 9000 } else { 0 })), 1);
        for text in [padded, format!("\u{feff}My jobs\n\n{}", text.replace('\n', "\r\n"))] {
            assert_eq!(values(text.as_bytes(), "a"), ["C:\\new \"x\" ü]}", "2"], "{text}");
            assert_eq!(values(text.as_bytes(), "B"), ["{ 1,[ c = 2 ] }", "1"], "{text}");
        }
        let long = format!("{text}\n\n").repeat(100);
        assert_eq!(values(Trickle(long.as_bytes()), "a"), values(long.as_bytes(), "a"));
        assert_eq!(values(long.as_bytes(), "a").len(), 200);
    }
}

#[test]
fn old_strings_keep_their_bytes() {
    let ad = Ad::parse(b"Latin = \"Z\xfcrich\"\nEnd = \"ends \\\"\nBoth = \"a\\\\\"b\"\nEND = \"again \\\"\n").unwrap();
    let bytes = |name| Context::new(&ad).attribute(name).unwrap().as_bytes().unwrap().to_vec();
    assert_eq!(bytes("latin"), b"Z\xfcrich");
    assert_eq!(bytes("End"), b"again \\");
    assert_eq!(bytes("Both"), b"a\\\"b");
}

#[test]
fn a_damaged_ad_costs_only_itself() {
    let cases: [&[u8]; 10] = [
        b"A = 1\n***\nA = \"cuA = 3\n***\n",
        b"{\"A\":1}\n\n{\"A\":2,\"B\":\"cu{\"A\":3}\n",
        b"<classads>\n<c><a n=\"A\"><i>1</i></a></c>\n<c><a n=\"A<c><a n=\"A\"><i>3</i></a></c>",
        b"A = 1\n***\nA = \"cut\n***\nA = 3\n***\n",
        b"A = 1\n\n%%% junk\nA = 2\n\nA = 3\n",
        b"A = 1\n***\nA = 2\0\x002\n***\nA = 3\n***\n",
        b"{\"A\":1}\n\n{\"B\":1,\"A\":\"cu\n{\"A\":3}\n",
        b"{\"A\":1}\n\n{\"B\":[1,\n{\"A\":3}\n",
        b"[ A = 1 ]\n\n[ A = (2 + \n[ A = 3 ]\n",
        b"<classads>\n<c><a n=\"A\"><i>1</i></a></c>\n<c><a n=\"A\">\n<c><a n=\"A\"><i>3</i></a></c>",
    ];
    for text in cases {
        assert_eq!(values(text, "A"), ["1", "line 3", "3"], "{}", String::from_utf8_lossy(text));
    }
    assert_eq!(values(&b"A = 1\n***\nA = 2\nB = 1"[..], "A"), ["1", "line 3"]);
}

#[test]
fn a_mangled_name_is_damage_however_much_text_follows() {
    for rest in [String::new(), format!("Long = \"{}\"\n", "x".repeat(100))] {
        for name in [&b"Exit\xe0Code"[..], b"Exit\"Code", b"Exit\tCode", b"Exit`", b"Exit{"] {
            let text = [&b"A = 1\n***\nA = 2\n"[..], name, b" = 1\n", rest.as_bytes(), b"***\nA = 3\n***\n"].concat();
            assert_eq!(values(&text[..], "A"), ["1", "line 4", "3"], "{}", String::from_utf8_lossy(&text));
        }
    }
}

#[test]
fn a_huge_ad_is_refused_and_the_next_is_read() {
    let huge = || std::io::repeat(b'x').take(100 << 20);
    assert_eq!(values(b"A = 1\n\nA = \"".chain(huge()).chain(&b"\"\nB = 1\n\nA = 3\n"[..]), "A"), ["1", "line 3", "3"]);
    assert_eq!(values(b"{\"A\":\"".chain(huge()).chain(&b"\"}\n{\"A\":3}\n"[..]), "A"), ["line 1", "3"]);
    let many: String = (0..2_000_000).map(|n| format!("A{n} = 1\n")).collect();
    assert_eq!(values(format!("{many}***\nA = 3\n***\n").as_bytes(), "A"), ["line 1", "3"]);
    let deep = format!("Unused = {}1{}\n\nA = 3\n", "(".repeat(100_000), ")".repeat(100_000));
    assert_eq!(values(deep.as_bytes(), "A"), ["line 1", "3"]);
}

#[test]
fn a_half_written_ad_is_waited_for() {
    let file = b"A = 1\n*** one\nA = 2\nB = 2\n*** two\n";
    for written in 14..file.len() {
        let mut ad = Ad::default();
        let mut reader = Reader::following(&file[..written], (0, 1));
        assert_eq!([reader.read(&mut ad).unwrap(), reader.read(&mut ad).unwrap()], [Next::Ad, Next::End]);
        assert_eq!(reader.position(), (14, 3));
        let mut reader = Reader::following(&file[14..], reader.position());
        assert_eq!(reader.read(&mut ad).unwrap(), Next::Ad);
        assert_eq!((reader.banner(), reader.ad_line()), (Some(&b"*** two"[..]), 3));
    }
}
