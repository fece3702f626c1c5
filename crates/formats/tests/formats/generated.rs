//! Generated and damaged lines, against `oxttl`. All go through one builder, so that what it remembers of one
//! line is put to the test by the next.

use bifrons_formats::input::{InputFormat, QuadBuilder, Timing};
use bifrons_term::spelling::is_plain_number;
use fastrand::Rng;
use oxrdf::Quad;
use oxttl::NQuadsParser;

use crate::support::{events_of, options, spellings};

trials![lines_agree_with_oxttl];

const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

fn some(random: &mut Rng, choices: &[&'static str]) -> String {
    (0..random.usize(..4)).map(|_| pick(random, choices)).collect()
}

fn iri(random: &mut Rng) -> String {
    let start = pick(
        random,
        &["http://a.org/", "urn:", "http://a.org", "http://[::1]:80/", "http://a#b/", "http://a?b/", "x:/"],
    );
    format!(
        "<{start}{}>",
        some(random, &["a", "b", "1", "/", "#", "?", ":", "%41", "é", "\\u0061", "@", "~", ".."])
    )
}

fn node(random: &mut Rng) -> String {
    if random.u8(..4) > 0 {
        iri(random)
    } else {
        format!("_:{}{}", pick(random, &["a", "1", "_"]), some(random, &["a", ".b", "-", "é"]))
    }
}

fn literal(random: &mut Rng) -> String {
    let lexical = if random.bool() {
        some(random, &["0", "5", "5", "-", ".", "\\u0035"])
    } else {
        some(
            random,
            &[
                "a",
                " ",
                "\t",
                "\\\"",
                "\\\\",
                "\\n",
                "\\'",
                "#",
                ">",
                "é",
                "\u{7F}",
                "\u{FFFF}",
                "\\U0001F600",
            ],
        )
    };
    let suffix = match random.u8(..8) {
        0 => pick(random, &["@en", "@EN-gb", " @da", "@en-gb"]).to_owned(),
        1 => format!("{}{}", pick(random, &["^^", " ^^ "]), iri(random)),
        2..5 => format!("^^<{XSD}{}>", pick(random, &["integer", "decimal", "double", "string"])),
        _ => String::new(),
    };
    format!("\"{lexical}\"{suffix}")
}

fn statement(random: &mut Rng) -> Vec<u8> {
    let object = if random.u8(..4) > 0 { literal(random) } else { node(random) };
    let graph = if random.u8(..4) > 0 { String::new() } else { node(random) };
    let terms = [node(random), iri(random), object, graph];
    let mut line =
        terms.map(|term| term + pick(random, &[" ", " ", " ", "\t", "  ", ""])).concat().into_bytes();
    if random.u8(..3) == 0 {
        let place = random.usize(1..line.len());
        let damage = random.choice(b"<>\"\\ _:.^@%[#{\0\xFF").copied().filter(|_| random.bool());
        line.splice(place..place + random.usize(..2), damage);
    }
    line.extend(pick(random, &[".", " .", ". # note"]).bytes());
    line
}

fn by_oxttl(line: &[u8]) -> Option<Quad> {
    let quads: Vec<_> = NQuadsParser::new().for_slice(line).collect::<Result<_, _>>().ok()?;
    <[_; 1]>::try_from(quads).ok().map(|[quad]| quad)
}

/// The quad of an event line, which may lack its dot.
fn as_event(line: &[u8]) -> Option<Vec<String>> {
    let ends = (0..line.len()).filter(|&end| line[end] == b'#');
    let dotted = ends.map(|end| [&line[..end], b" ."].concat());
    let (quad, text) =
        [line.to_vec()].into_iter().chain(dotted).find_map(|text| Some((by_oxttl(&text)?, text)))?;
    let mut terms = spellings(&quad);
    let is_typed = String::from_utf8_lossy(&text).contains("#string>");
    if !is_typed && terms[2].starts_with('"') && is_plain_number(&terms[2][1..terms[2].len() - 1]) {
        terms[2] = terms[2].trim_matches('"').to_owned();
    }
    Some(terms)
}

fn lines_agree_with_oxttl() {
    let (mut builder, mut accepted, mut refused) = (QuadBuilder::new(), 0, 0);
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let pool: Vec<_> = (0..300).map(|_| statement(&mut random)).collect();
        let mut expected = Vec::new();
        for time_ms in 0..500 {
            let line = &pool[random.usize(..pool.len())];
            let stamped = [format!("{} ", time_ms / 3).as_bytes(), line].concat();
            let result = builder.add(&stamped, InputFormat::EventLines, &options(Timing::Stated));
            let terms = as_event(line);
            assert_eq!(
                result.is_ok(),
                terms.is_some(),
                "seed {seed}: {} gives {result:?}",
                line.escape_ascii()
            );
            refused += usize::from(terms.is_none());
            expected.extend(terms.map(|terms| (time_ms / 3, terms)));
        }
        let events = events_of(&builder.finish());
        assert_eq!(events.len(), expected.len());
        events.iter().zip(&expected).for_each(|(event, expected)| assert_eq!(event, expected, "seed {seed}"));
        accepted += expected.len();
    }
    assert!(accepted > 8000 && refused > 2000, "{accepted} accepted and {refused} refused");
}
