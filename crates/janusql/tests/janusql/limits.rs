//! Large and garbled queries. A test thread has a stack of 2 MB, and exponential time would hang it.

use bifrons_janusql::limits::{DEPTH_MAX, NESTING_MAX, QUERY_BYTES_MAX};

use crate::{parse, try_parse};

fn nest(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn deep_nesting_is_quick_whether_valid_or_not() {
    for (open, close, brackets) in [
        ("!(", ")", 1),
        ("REPLACE(", ", 'a', 'b')", 1),
        ("SUBSTR(", ", 1)", 1),
        ("REGEX(", ", 'a')", 1),
        (":f(", ")", 1),
        ("!EXISTS { FILTER :f(", ") }", 2),
        ("EXISTS { SELECT * {} ORDER BY :f(", ") }", 2),
    ] {
        let query = |core, depth| format!("ASK {{ FILTER({}) }}", nest(open, core, close, depth));
        let depth = (NESTING_MAX - 2) / brackets;
        parse(&query("?a", depth));
        assert!(try_parse(&query("?a +", depth)).is_err(), "{open}");
        assert!(try_parse(&query("?a", depth + 1)).unwrap_err().to_string().contains("nest"), "{open}");
    }
}

#[test]
fn long_lists_are_accepted() {
    let alternatives =
        |separator| (0..2000).map(|index| format!("?v = {index}")).collect::<Vec<_>>().join(separator);
    parse(&format!("ASK {{ FILTER({}) FILTER({}) }}", alternatives(" || "), alternatives(" && ")));
    parse(&format!("ASK {{ {} {{}} }}", "{ ?s :p ?o } UNION ".repeat(2000)));
    parse(&format!(
        "ASK {{ VALUES ?v {{ {} }} FILTER(?v IN ({} 1)) }}",
        ":a ".repeat(12_000),
        "1, ".repeat(12_000)
    ));
    parse(&format!("ASK {{ {} }}", "?s :p ?o . ".repeat(DEPTH_MAX - 5)));
}

#[test]
fn whatever_is_too_large_is_refused() {
    let windows = "FROM NAMED WINDOW :a ON :s [RANGE 1] FROM NAMED WINDOW :b ON :s [RANGE 1]";
    let mut queries = vec![
        " ".repeat(QUERY_BYTES_MAX),
        format!("ASK {windows} {{ {} }}", nest("WINDOW ?w {", "?s ?p ?o", "}", 40)),
        format!("PREFIX a: <urn:{}> ASK {{ VALUES ?v {{ {} }} }}", "a".repeat(4000), "a: ".repeat(5000)),
        format!("SELECT {} {{}}", (0..2000).map(|index| format!("?v{index} ")).collect::<String>()),
    ];
    for length in [DEPTH_MAX + 1, 9000, 50_000] {
        queries.push(format!("ASK {{ FILTER(1{}) }}", " + 1".repeat(length)));
        queries.push(format!("ASK {{ FILTER(1{}) }}", " -1".repeat(length)));
        queries.push(format!("ASK {{ ?s :p{} ?o }}", "|:p".repeat(length)));
        queries.push(format!("ASK {{ ?s :p ({}) }}", "1 ".repeat(length)));
        queries.push(format!("ASK {{ {} }}", "OPTIONAL {} ".repeat(length)));
        queries.push(format!("ASK {{ {} }}", "?s :p ?o . ".repeat(length)));
    }
    for query in queries {
        let message = try_parse(&query).map(drop).unwrap_err().to_string();
        assert!(message.contains("more than") || message.contains("longer than"), "{message}");
    }
}

#[test]
fn garbled_queries_never_panic() {
    let text = "FROM NAMED WINDOW :h ON LOG :in [ OFFSET P1D RANGE PT1H STEP 5 ] FROM NAMED WINDOW <w> ON mqtt://h/t [ RANGE 1 ] \
        DEFINE BASELINE :b ON WINDOW :h AS SELECT ?s ( fn:quantile ( ?v , 0.5 ) AS ?q ) { ?s :p ?v } GROUP BY ( ?x AS ?s ) \
        REGISTER RSTREAM :o AS USING BASELINE :h LAST SELECT * WHERE { WINDOW :h { ?s :p 'é' @en } WINDOW ?w { [ a -1.e3 ] } \
        GRAPH :b { ?s :q ?q } FILTER ( ! REGEX ( ?s , \"\\\\\" ) ) BIND ( 1 AS ?z ) VALUES ( ?a ) { ( 1 ) } } ORDER BY ?s LIMIT 1";
    parse(text);
    let words: Vec<&str> = text.split(' ').collect();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let mut garbled = words.clone();
        for _ in 0..random.usize(1..4) {
            let (index, word) = (random.usize(..garbled.len()), words[random.usize(..words.len())]);
            match random.u8(..4) {
                0 => _ = garbled.remove(index),
                1 => garbled.insert(index, word),
                2 => garbled[index] = &word[..word.floor_char_boundary(random.usize(..=word.len()))],
                _ => garbled[index] = word,
            }
        }
        match try_parse(&garbled.join(if random.u8(..8) == 0 { "" } else { " " })) {
            Ok(query) => assert!(!query.sparql.to_string().contains("bifrons-parser")),
            Err(error) => assert!(error.line_and_column().0 <= 2),
        }
    }
}
