//! Generated expressions, evaluated here and by HTCondor's own `condor_history`.

use std::fmt::Write;
use std::process::Command;

use classad::{Ad, Context};
use fastrand::Rng;

const AD: &str = r#"I = 12
R = 2.5
S = "T2_CH_CERN, t1_us_FNAL"
L = { 3,1.5,2 }
N = [ a = 1; b = a + I ]
F = I * 2 + R
U = Missing + 1
"#;
const NUMBERS: &[&str] =
    &["0", "1", "2", "3", "7", "-1", "-5", "1024", "0.0", "0.5", "2.5", "-3.75", "1e10", "I", "R", "F", "MY.i", "N.b"];
const STRINGS: &[&str] = &[
    r#""""#,
    r#""a""#,
    r#""A""#,
    r#""abc""#,
    r#""a,b, c""#,
    r#""1,2,3""#,
    r#""1.5 2""#,
    r#""12abc""#,
    r#""8.9.10""#,
    r#""8.10.1""#,
    r#""true""#,
    r#""alice@x.org""#,
    r#""a b;c""#,
    r#""say \"hi\" ok""#,
    r#""Zürich""#,
    r#""c:\new""#,
    "S",
];
const LISTS: &[&str] =
    &["{}", "L", "{1,2,3}", r#"{"a","B","c"}"#, "{1,undefined,2.5}", "{true,2}", "split(S)", r#"{1,"a"}"#];
const ODD: &[&str] = &["undefined", "error", "true", "FALSE", "Missing", "U", "TARGET.I", "N", "N.c"];
const PATTERNS: &[&str] = &[
    r#""a""#,
    r#""^[a-z]+$""#,
    r#""(\d)\.(\d+)""#,
    r#""b|c""#,
    r#""(""#,
    r#""(.)\1""#,
    r#""a(?=b)""#,
    r#""^T[0-3]_""#,
    r#""\w+""#,
];
const OPERATORS: &[&str] = &[
    "+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "=?=", "=!=", "is", "isnt", "&&", "||", "&", "|", "^",
    "?:",
];

/// Each function with its arguments: `n`umber, `s`tring, `l`ist, `p`attern, `a`nything, `c`omparison, `r`eplacement,
/// regexp `o`ptions, `d`elimiters, `t`ime, `i`nterval, small `w`hole number, `f`raction, and some of one function alone.
const FUNCTIONS: &str = "isUndefined:a isError:a isString:a isInteger:a isReal:a isBoolean:a isList:a isClassAd:a \
    ifThenElse:aaa ifThenElse:aa int:a real:a string:a bool:a floor:a ceiling:n round:n pow:ww pow:fw quantize:nn \
    quantize:nl size:a sum:l avg:l min:l max:l member:al identicalMember:al anyCompare:cla allCompare:cla strcat:aa \
    strcat:sns join:sl join:l join:sss toUpper:a toLower:s substr:sw substr:sww strcmp:ss stricmp:sa versioncmp:ss \
    versionGE:ss versionLT:ss versionEQ:ss versionLE:sa versionGT:ss version_in_range:sss split:s split:sd \
    splitUserName:s splitSlotName:s stringListSize:s stringListSize:sd stringListSum:s stringListAvg:s stringListMin:s \
    stringListMax:s stringListMember:ss stringListIMember:ssd stringListsIntersect:ss stringListSubsetMatch:ss \
    stringListISubsetMatch:ss stringList_regexpMember:ps regexp:ps regexp:pso regexpMember:pl regexps:psr replace:psr \
    replaceAll:psro interval:w formatTime:t splitTime:t splitTime:i getYear:t getMonth:t getDayOfYear:t getDayOfWeek:t \
    getHours:i getDays:i isAbsTime:t isRelTime:i string:t string:i int:t real:i argsToList:s listToArgs:l eval:n debug:a \
    envV1ToV2:e mergeEnvironment:vv countMatches:xy evalInEachContext:xy";

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    fn argument(&mut self, kind: char, depth: u32) -> String {
        match kind {
            'n' | 's' | 'l' if self.0.u8(..8) == 0 => self.expression(depth),
            'n' => self.pick(NUMBERS),
            's' => self.pick(STRINGS),
            'l' => self.pick(LISTS),
            'p' => self.pick(PATTERNS),
            'c' => self.pick(&[r#""<""#, r#""==""#, r#"">=""#, r#""isnt""#, r#""!=""#, r#""?""#]),
            'r' => self.pick(&[r#""x""#, r#""<\0>""#, r#""\1-\2""#, r#""""#]),
            'o' => self.pick(&[r#""i""#, r#""""#, r#""f""#, r#""ig""#]),
            'd' => self.pick(&[r#"",""#, r#"" ;""#, r#"".""#]),
            'e' => self.pick(&[r#""A=1""#, r#""B=x y""#, r#""nonsense""#, "undefined"]),
            'v' => self.pick(&[r#""A=1""#, r#""A='x y'""#, "undefined", "1"]),
            'x' => self.pick(&["a > 1", "a + 1", "a == 2"]),
            'y' => self.pick(&["{[a=1],[a=2]}", "{}", "Missing", "1"]),
            't' => format!("absTime({},{})", self.0.i32(0..), self.pick(&["0", "3600", "-19800"])),
            'i' => format!("relTime({})", self.0.i32(-200_000..200_000)),
            'f' => self.pick(&["0.5", "-3.75", "R", "Missing", "S"]),
            'w' => self.0.i32(-6..9).to_string(),
            _ => self.expression(depth),
        }
    }

    fn expression(&mut self, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            let kind = [NUMBERS, NUMBERS, STRINGS, LISTS, ODD][self.0.usize(..5)];
            return self.pick(kind);
        };
        match self.0.u8(..16) {
            0..=2 => format!("{} {} {}", self.expression(depth), self.pick(OPERATORS), self.expression(depth)),
            3..=4 => format!("({} {} {})", self.argument('n', depth), self.pick(OPERATORS), self.argument('n', depth)),
            5 => format!("({} {} {})", self.argument('w', 0), self.pick(&["<<", ">>", ">>>"]), self.0.u8(1..9)),
            6 => format!("({}({}))", self.pick(&["!", "-", "~", "+"]), self.expression(depth)),
            7 => format!("({} ? {} : {})", self.expression(depth), self.expression(depth), self.expression(depth)),
            8 => format!("{}[{}]", self.pick(LISTS), self.0.i8(-1..4)),
            9 => self.expression(0),
            _ => {
                let function = self.pick(&FUNCTIONS.split_whitespace().collect::<Vec<_>>());
                let (name, kinds) = function.split_once(':').unwrap();
                let arguments: Vec<_> = kinds.chars().map(|kind| self.argument(kind, depth)).collect();
                format!("{name}({})", arguments.join(", "))
            }
        }
    }
}

#[test]
#[ignore = "needs condor_history: run tests/run --all"]
fn generated_expressions_evaluate_as_in_htcondor() {
    let mut generator = Generator(Rng::with_seed(2026));
    let expressions: Vec<String> = (0..30_000).map(|n| generator.expression(1 + n % 3)).collect();
    let mut history = String::new();
    for (id, expression) in expressions.iter().enumerate() {
        writeln!(history, "{AD}ClusterId = {id}\nProcId = 0\nE = {expression}\n*** ClusterId = {id}").unwrap();
    }
    let path = format!("{}/generated-history", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, history).unwrap();
    let output = Command::new("condor_history")
        .env("CONDOR_CONFIG", "ONLY_ENV")
        .args(["-file", &path, "-forwards", "-af:t", "ClusterId", "E"])
        .output()
        .expect("condor_history is on PATH");
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_eq!(printed.lines().count(), expressions.len(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut differences = Vec::new();
    for (id, theirs) in printed.lines().map(|line| line.split_once('\t').unwrap()) {
        let expression = &expressions[id.parse::<usize>().unwrap()];
        let ad = Ad::parse(format!("{AD}E = {expression}\n").as_bytes()).expect(expression);
        let ours = Context::new(&ad).attribute("E").expect(expression).to_string();
        if ours != theirs {
            differences.push(format!("{expression}  =>  {ours}, but HTCondor gives {theirs}"));
        }
    }
    differences.sort_by_key(String::len);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(60)].join("\n")
    );
}
