//! The words of the language: keywords, built-in functions and the `fn:` namespace.

use std::ops::RangeInclusive;

use spargebra::term::NamedNode;

use crate::token::{Kind, Token};
use bifrons_diagnostic::{QueryError, Quoted, nearest};

/// The namespace of the extension functions, `fn:` by custom.
pub const FUNCTION_NAMESPACE: &str = "https://janus.rs/fn#";

/// The namespace of the predicates that a [`Baseline`](crate::Baseline) adds to the default graph.
pub const BASELINE_NAMESPACE: &str = "https://janus.rs/baseline#";

/// The namespace of the stand-ins that carry a construct through `spargebra`. None outlives parsing.
pub(crate) const STAND_IN: &str = "urn:x-bifrons-parser:";

const KEYWORDS: &str = "SELECT CONSTRUCT ASK DESCRIBE WHERE FROM NAMED PREFIX BASE DISTINCT REDUCED AS GROUP BY \
    HAVING ORDER ASC DESC LIMIT OFFSET VALUES UNDEF OPTIONAL UNION MINUS GRAPH FILTER BIND EXISTS NOT IN \
    SEPARATOR true false WINDOW REGISTER RSTREAM ISTREAM DSTREAM ON STREAM LOG DEFINE USING BASELINE LAST \
    AGGREGATE";

const AGGREGATES: [&str; 7] = ["COUNT", "SUM", "AVG", "MIN", "MAX", "SAMPLE", "GROUP_CONCAT"];

const FUNCTIONS: [(RangeInclusive<usize>, &str); 8] = [
    (0..=0, "RAND NOW UUID STRUUID"),
    (0..=1, "BNODE"),
    (0..=usize::MAX, "CONCAT COALESCE"),
    (
        1..=1,
        "STR LANG DATATYPE BOUND IRI URI ABS CEIL FLOOR ROUND STRLEN UCASE LCASE ENCODE_FOR_URI YEAR MONTH DAY \
         HOURS MINUTES SECONDS TIMEZONE TZ MD5 SHA1 SHA256 SHA384 SHA512 isIRI isURI isBLANK isLITERAL \
         isNUMERIC COUNT SUM AVG MIN MAX SAMPLE GROUP_CONCAT",
    ),
    (2..=2, "LANGMATCHES CONTAINS STRSTARTS STRENDS STRBEFORE STRAFTER STRLANG STRDT sameTerm ADJUST"),
    (2..=3, "REGEX SUBSTR"),
    (3..=3, "IF"),
    (3..=4, "REPLACE"),
];

const EXTENSION_AGGREGATES: [&str; 4] = ["stddev", "variance", "quantile", "slope"];

const EXTENSION_FUNCTIONS: &str = "time abs_diff relative_change zscore absolute_threshold_exceeded \
    relative_threshold_exceeded catch_up volatility_increase is_outlier trend_divergent usual unusual \
    usual_low usual_high";

/// The `q` of `fn:quantile(?v, q)`, which the algebra carries in the name of a one-argument aggregate.
pub fn quantile_of(aggregate: &NamedNode) -> Option<f64> {
    let name = aggregate.as_str().strip_prefix(FUNCTION_NAMESPACE)?;
    name.strip_prefix("quantile(")?.strip_suffix(')')?.parse().ok()
}

/// How many arguments a built-in function or aggregate takes.
pub(crate) fn arity(name: &Token) -> Option<RangeInclusive<usize>> {
    FUNCTIONS
        .into_iter()
        .find(|(_, names)| names.split(' ').any(|known| name.is(known)))
        .map(|(arity, _)| arity)
}

/// The local name of an IRI in the `fn:` namespace.
pub(crate) fn extension_name(token: &Token) -> Option<&str> {
    token.text.strip_prefix(FUNCTION_NAMESPACE).filter(|_| token.kind == Kind::Iri)
}

pub(crate) fn is_aggregate(name: &Token) -> bool {
    name.is_any(&AGGREGATES) || extension_name(name).is_some_and(|name| EXTENSION_AGGREGATES.contains(&name))
}

/// Refuses a call to a name in the `fn:` namespace that has no function.
pub(crate) fn check_extension(name: &Token) -> Result<(), QueryError> {
    let names = || EXTENSION_AGGREGATES.into_iter().chain(EXTENSION_FUNCTIONS.split(' '));
    let Some(local) = extension_name(name).filter(|local| !names().any(|known| known == *local)) else {
        return Ok(());
    };
    let help = match nearest(local, names()) {
        Some(known) => format!("did you mean `{known}`?"),
        None => format!("it has {}", names().collect::<Vec<_>>().join(", ")),
    };
    Err(name.error(format!("<{FUNCTION_NAMESPACE}> has no function {}", Quoted(local))).with_help(help))
}

/// Refuses a word that is no keyword and no built-in function.
pub(crate) fn check_word(word: &Token, is_called: bool) -> Result<(), QueryError> {
    if word.text == "a" || KEYWORDS.split(' ').any(|known| word.is(known)) || arity(word).is_some() {
        return Ok(());
    }
    if word.is("SERVICE") {
        return Err(word
            .error("SERVICE is not supported: a query never fetches anything")
            .with_help("load that data as a static graph, and match it with GRAPH"));
    }
    if word.is_any(&["INSERT", "DELETE", "LOAD", "CLEAR", "DROP", "CREATE"]) {
        return Err(word
            .error("SPARQL Update is not supported")
            .with_help("a query starts with SELECT, CONSTRUCT, ASK or DESCRIBE"));
    }
    let functions = || FUNCTIONS.into_iter().flat_map(|(_, names)| names.split(' '));
    let extensions = EXTENSION_AGGREGATES.into_iter().chain(EXTENSION_FUNCTIONS.split(' '));
    let meant = match word.text.to_ascii_uppercase().as_str() {
        "A" => Some("a"),
        "AND" => Some("&&"),
        "OR" => Some("||"),
        "MEAN" | "AVERAGE" => Some("AVG"),
        "GROUPBY" => Some("GROUP BY"),
        "ORDERBY" => Some("ORDER BY"),
        _ if is_called => nearest(&word.text, functions().chain(KEYWORDS.split(' '))),
        _ => nearest(&word.text, KEYWORDS.split(' ')),
    };
    let help = match (meant, nearest(&word.text, extensions).filter(|_| is_called)) {
        (Some(meant), _) => format!("did you mean `{meant}`?"),
        (None, Some(name)) => format!("did you mean `fn:{name}`, with PREFIX fn: <{FUNCTION_NAMESPACE}>?"),
        (None, None) if is_called => {
            "a function that SPARQL 1.1 lacks is named by an IRI, as in fn:zscore".to_owned()
        }
        (None, None) => {
            "a variable starts with `?`, an IRI has a prefix or `<…>`, and a string has quotes".to_owned()
        }
    };
    let what = if is_called { "function" } else { "keyword" };
    Err(word.error(format!("unknown {what} {}", Quoted(&word.text))).with_help(help))
}
