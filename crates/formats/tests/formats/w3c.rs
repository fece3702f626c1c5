//! The W3C's suites for N-Triples, N-Quads, Turtle and TriG. The first two also run as event lines.

use std::path::{Path, PathBuf};
use std::{env, fs};

use bifrons_formats::input::{InputFormat, ReadError, ReadOptions, Timing};
use bifrons_term::spelling::is_plain_number;
use libtest_mimic::Trial;
use oxrdf::vocab::rdf;
use oxrdf::{Graph, NamedNode, NamedOrBlankNodeRef, TermRef};
use oxttl::{NQuadsParser, TurtleParser};

use crate::support::{canonical, options, read_bytes, spellings, static_graph};

const SUITES: [(&str, InputFormat, usize); 4] = [
    ("rdf-n-triples", InputFormat::NTriples, 70),
    ("rdf-n-quads", InputFormat::NQuads, 87),
    ("rdf-turtle", InputFormat::Turtle, 313),
    ("rdf-trig", InputFormat::TriG, 356),
];

pub fn trials() -> Vec<Trial> {
    let root = env::var_os("BIFRONS_SUITES").map(|suites| PathBuf::from(suites).join("w3c/rdf/rdf11"));
    let Some(root) = root.filter(|root| root.is_dir()) else {
        let absent = Trial::test("w3c", || Err("set BIFRONS_SUITES to a folder that holds w3c".into()));
        return vec![absent.with_ignored_flag(env::var_os("CI").is_none())];
    };
    SUITES
        .into_iter()
        .flat_map(|(name, format, count)| suite(&root.join(name), name, format, count))
        .collect()
}

fn suite(folder: &Path, name: &str, format: InputFormat, count: usize) -> Vec<Trial> {
    let base = format!("https://w3c.github.io/rdf-tests/rdf/rdf11/{name}/");
    let text = fs::read(folder.join("manifest.ttl")).unwrap();
    let manifest: Graph =
        TurtleParser::new().with_base_iri(&base).unwrap().for_slice(&text).map(Result::unwrap).collect();
    let property = |name| {
        NamedNode::new(format!("http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#{name}")).unwrap()
    };
    let iri = |test: NamedOrBlankNodeRef<'_>, predicate: &NamedNode| match manifest
        .object_for_subject_predicate(test, predicate)?
    {
        TermRef::NamedNode(iri) => Some(iri.as_str().to_owned()),
        _ => None,
    };
    let file = |iri: &str| fs::read(folder.join(&iri[base.len()..])).unwrap();
    let mut trials = Vec::new();
    for entry in manifest.triples_for_predicate(rdf::FIRST) {
        let TermRef::NamedNode(test) = entry.object else { continue };
        let action = iri(test.into(), &property("action")).unwrap();
        let case = Case {
            format,
            input: file(&action),
            expected: iri(test.into(), &property("result")).map(|result| file(&result)),
            is_valid: !iri(test.into(), &rdf::TYPE.into()).unwrap().contains("Negative"),
            base_iri: action,
        };
        trials.push(Trial::test(format!("w3c::{name}::{}", &test.as_str()[base.len() + 1..]), move || {
            case.run();
            Ok(())
        }));
    }
    assert_eq!(trials.len(), count, "tests in {name}");
    trials
}

struct Case {
    format: InputFormat,
    base_iri: String,
    input: Vec<u8>,
    expected: Option<Vec<u8>>,
    is_valid: bool,
}

impl Case {
    fn run(self) {
        let is_lines = matches!(self.format, InputFormat::NTriples | InputFormat::NQuads);
        let strict = read_bytes(
            &self.input,
            self.format,
            &ReadOptions { base_iri: Some(self.base_iri), ..static_graph() },
        );
        let as_events =
            is_lines.then(|| read_bytes(&self.input, InputFormat::EventLines, &options(Timing::Clock(0))));
        let has_typed_string = String::from_utf8_lossy(&self.input).contains("#string>");
        if !self.is_valid {
            for result in as_events.into_iter().chain([strict]) {
                assert!(matches!(result, Err(ReadError::Bad(_))), "{result:?}");
            }
            return;
        }
        let (events, _) = strict.unwrap();
        let Some(expected) = self.expected.or(is_lines.then_some(self.input)) else { return };
        let mut expected: Vec<_> =
            NQuadsParser::new().for_slice(&expected).map(|quad| spellings(&quad.unwrap())).collect();
        assert_eq!(canonical(events.into_iter().map(|event| event.1)), canonical(expected.clone()));
        if let Some(as_events) = as_events {
            for terms in expected
                .iter_mut()
                .filter(|terms| !has_typed_string && is_plain_number(terms[2].trim_matches('"')))
            {
                terms[2] = terms[2].trim_matches('"').to_owned();
            }
            assert_eq!(as_events.unwrap().0.into_iter().map(|event| event.1).collect::<Vec<_>>(), expected);
        }
    }
}
