//! What a bad query is told. `mistakes.txt` holds each query, with `»` and `«` around the place that
//! the error points at, then the message and the help. `BIFRONS_BLESS=1` rewrites those.

use std::{env, fs};

use crate::{PROLOGUE, try_parse};

#[test]
fn each_mistake_gets_its_place_and_its_fix() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/janusql/mistakes.txt");
    let expected = fs::read_to_string(path).unwrap();
    let cases: Vec<String> = expected.split("\n\n").map(report).collect();
    if env::var_os("BIFRONS_BLESS").is_some() {
        return fs::write(path, cases.join("\n\n") + "\n").unwrap();
    }
    for (actual, expected) in cases.iter().zip(expected.trim_end().split("\n\n")) {
        assert_eq!(actual, expected);
    }
}

fn report(case: &str) -> String {
    let mut query = case.split("\nerror: ").next().unwrap().trim_end().replace(['»', '«'], "");
    let Err(error) = try_parse(&query) else { panic!("accepted: {query}") };
    query.insert(error.span().end - PROLOGUE.len(), '«');
    query.insert(error.span().start - PROLOGUE.len(), '»');
    format!(
        "{query}\nerror: {error}{}",
        error.suggestion().map(|help| format!("\nhelp: {help}")).unwrap_or_default()
    )
}
