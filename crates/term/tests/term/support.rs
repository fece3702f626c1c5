//! Terms of every kind, and short ways to make columns and expressions of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, StringArray};
use bifrons_janusql::FUNCTION_NAMESPACE;
use bifrons_term::{Expression, Lexicon, column};
use fastrand::Rng;
use spargebra::algebra::{self, GraphPattern};
use spargebra::{Query, SparqlParser};

pub const XSD: &str = "http://www.w3.org/2001/XMLSchema#";

/// Terms in groups of one type. Each is a spelling, but `"x"^^name` stands for an XML Schema type.
pub const GROUPS: [&[&str]; 9] = [
    &[
        "0",
        "1",
        "2",
        "-3",
        "7",
        "100",
        "-0",
        "9223372036854775807",
        "-9223372036854775808",
        r#""01"^^integer"#,
        r#""7"^^int"#,
    ],
    &[
        "0.0",
        "1.0",
        "0.5",
        "-2.5",
        "2.50",
        "0.617",
        "32.833333333333333333",
        "-0.000000000000000001",
        r#""7"^^decimal"#,
    ],
    &[
        r#""1"^^double"#,
        r#""0.5"^^double"#,
        r#""-2.50"^^double"#,
        r#""1.5E3"^^double"#,
        r#""-0"^^double"#,
        r#""NaN"^^double"#,
        r#""INF"^^double"#,
        r#""0.30000000000000004"^^double"#,
    ],
    &[
        r#""1"^^float"#,
        r#""0.1"^^float"#,
        r#""2.5e0"^^float"#,
        r#""-INF"^^float"#,
        r#""+.50"^^decimal"#,
        "-0.0",
        "99999999999999999999.5",
        "5",
        r#""5"^^double"#,
    ],
    &[
        r#""""#,
        r#""a""#,
        r#""abc""#,
        r#""B""#,
        r#""en""#,
        r#""1""#,
        r#""2.5""#,
        r#""true""#,
        r#""^a.""#,
        r#""a\n\"b\u0000""#,
        r#""食べ物""#,
    ],
    &[
        r#""abc"@en"#,
        r#""a"@en"#,
        r#""abc"@fr"#,
        r#"""@en"#,
        r#""i""#,
        r#""urn:x:a""#,
        r#""2014-08-01T07:50:00Z""#,
    ],
    &[
        r#""2014-08-01T07:50:00Z"^^dateTime"#,
        r#""1969-12-31T23:59:59.25Z"^^dateTime"#,
        r#""2014-08-01T09:50:00+02:00"^^dateTime"#,
        r#""2014-08-01T07:50:00"^^dateTime"#,
        r#""2016-02-29T00:00:00.000Z"^^dateTime"#,
        r#""-0044-03-15T12:00:00Z"^^dateTime"#,
    ],
    &[
        r#""2014-08-01"^^date"#,
        r#""2014-08-01Z"^^date"#,
        r#""2001-01-01Z"^^date"#,
        r#""07:50:00"^^time"#,
        r#""PT1H"^^dayTimeDuration"#,
        r#""PT60M"^^duration"#,
        r#""P1M"^^yearMonthDuration"#,
        r#""P30D"^^duration"#,
    ],
    &[
        r#""true"^^boolean"#,
        r#""false"^^boolean"#,
        r#""1"^^boolean"#,
        r#""maybe"^^boolean"#,
        r#""x"^^integer"#,
        r#""x"^^dateTime"#,
        r#""x"^^<urn:x:type>"#,
        r#""y"^^<urn:x:type>"#,
        "<urn:x:a>",
        "<urn:x:a/b>",
        "_:a",
        "_:b",
    ],
];

/// The spelling that a short form stands for.
pub fn expand(short: &str) -> String {
    match short.rsplit_once("^^") {
        Some((lexical, name)) if !name.starts_with('<') => format!("{lexical}^^<{XSD}{name}>"),
        _ => short.to_owned(),
    }
}

pub fn all_spellings() -> Vec<String> {
    GROUPS.concat().into_iter().map(expand).collect()
}

/// A column as a scan makes it.
pub fn flat(cells: &[Option<String>], lexicon: &Lexicon) -> ArrayRef {
    let spellings: StringArray = cells.iter().collect();
    let ids = column::identify(&spellings);
    lexicon.learn(&ids, &spellings);
    Arc::new(ids)
}

/// A column of one type or of several, with or without nulls, flat or as a dictionary, and sliced.
pub fn random_column(rng: &mut Rng, rows: usize, lexicon: &Lexicon) -> ArrayRef {
    let group = if rng.bool() { rng.usize(..3) } else { rng.usize(..GROUPS.len() + 2) };
    let choices = GROUPS.get(group).map_or_else(|| GROUPS.concat(), |group| group.to_vec());
    let (nulls, keyed) = (rng.bool(), rng.bool());
    let length = if keyed { rng.usize(1..rows + 4) } else { rows + 1 };
    let mut cell = |_| (!nulls || rng.u8(..8) > 0).then(|| expand(choices[rng.usize(..choices.len())]));
    let values = flat(&(0..length).map(&mut cell).collect::<Vec<_>>(), lexicon);
    if !keyed {
        return values.slice(1, rows);
    }
    let keys: Int32Array =
        (0..=rows).map(|_| (!nulls || rng.u8(..8) > 0).then(|| rng.i32(0..length as i32))).collect();
    Arc::new(DictionaryArray::new(keys, values).slice(1, rows))
}

pub fn spellings(column: &ArrayRef, lexicon: &Lexicon) -> Vec<Option<String>> {
    column::spell(column, lexicon).iter().map(|cell| cell.map(str::to_owned)).collect()
}

/// The pattern `BIND(text AS ?result)`.
pub fn bind(text: &str) -> GraphPattern {
    let query = format!(
        "PREFIX xsd: <{XSD}> PREFIX fn: <{FUNCTION_NAMESPACE}> SELECT * {{ BIND({text} AS ?result) }}"
    );
    match SparqlParser::new().parse_query(&query).unwrap_or_else(|error| panic!("{text}: {error}")) {
        Query::Select { pattern: GraphPattern::Project { inner, .. }, .. } => *inner,
        other => panic!("unexpected algebra {other}"),
    }
}

pub fn parse(text: &str) -> algebra::Expression {
    match bind(text) {
        GraphPattern::Extend { expression, .. } => expression,
        other => panic!("unexpected algebra {other}"),
    }
}

pub fn compile(text: &str, lexicon: &Arc<Lexicon>) -> Expression {
    Expression::compile(&parse(text), None, lexicon.clone()).unwrap()
}
