//! What passes a limit is refused by name, and disturbs nothing else.

use serde_json::{Value, json};

use crate::server::{Reply, Server};
use crate::sql::{bifrons, complaint, folder_with};

crate::server::tests! {
    long_and_deep_queries_are_refused,
    a_mistake_far_into_a_line_is_reported,
    a_function_cannot_fill_the_memory,
    a_query_ends_at_its_timeout,
    a_run_keeps_to_its_memory_limit,
}

fn ask(server: &Server, language: &str, text: &str) -> Reply {
    server.post("/api/query", json!({language: text}))
}

#[track_caller]
fn assert_well(server: &Server) {
    assert_eq!(ask(server, "sql", "SELECT 1 AS n").lines(), [json!({"n": 1})]);
}

fn long_and_deep_queries_are_refused() {
    let server = Server::start(&[]);
    let nested = |open: &str, close: &str, depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
    let chain = |link: &str| format!("1{}", link.repeat(5000));
    let views: String =
        (0..40).map(|n| format!("CREATE VIEW v{} AS SELECT 1 FROM v{n} a, v{n} b;", n + 1)).collect();
    let numbered = |count, each: fn(usize) -> String| (0..count).map(each).collect::<String>();
    let defined = numbered(101, |n| format!("CREATE VIEW v{n} AS SELECT 1;"));
    let named = numbered(100, |n| format!(", v{}", n + 1));
    let windows = numbered(65, |n| format!("FROM NAMED WINDOW <w{n}> ON <s> [RANGE 1] "));
    let doubled = nested("(SELECT a + a AS a FROM ", ")", 38).replace('1', "(SELECT random() AS a)");
    let exists = nested("FILTER EXISTS { ?s ?p ?o OPTIONAL { ?o ?p ?s } ", "}", 25).replace('1', "");
    for (language, text, limit) in [
        ("sql", format!("SELECT {}", nested("(", ")", 5000)), "more than 40 deep"),
        ("sql", format!("SELECT {}", nested("CASE WHEN true THEN ", " END", 41)), "more than 40 deep"),
        ("sql", format!("SELECT {}", nested("CAST(", " + AS INT)", 38)), "more than 12 deep"),
        ("sql", format!("SELECT {}", nested("coalesce(", ", 1)", 38)), "more than 12 deep"),
        ("sql", format!("SELECT {}", nested("(", " BETWEEN 1 AND 2)", 38)), "more than 12 deep"),
        ("sql", format!("SELECT * FROM {doubled} WHERE a > 0"), "more than 100000 parts"),
        (
            "sql",
            format!("SELECT * FROM {} WHERE a > 0", doubled.replace("a + a", "coalesce(a, 1)")),
            "100000 parts",
        ),
        ("sql", "SELECT n, range(200000) FROM (SELECT unnest(range(9000)) AS n)".into(), "more than 128 KiB"),
        ("sql", format!("SELECT {}", chain(" + 1")), "more than 500 operators"),
        ("sql", format!("SELECT {}", chain(" = 1 OR 1")), "more than 500 operators"),
        ("sql", format!("SELECT {}", chain(" RLIKE 'a'")), "more than 500 operators"),
        ("sql", format!("SELECT {}", chain(" + CASE WHEN true THEN 1 END")), "more than 500 operators"),
        ("sql", format!("SELECT CAST(NULL AS INT{})", "[]".repeat(5000)), "more than 500 operators"),
        ("sql", format!("SELECT a{}", ".b".repeat(5000)), "more than 500 operators"),
        ("sql", format!("SELECT {}", chain(", 1")), "more than 4096 columns"),
        ("sql", format!("SELECT {}", chain(" UNION ALL SELECT 1")), "more than 256 branches"),
        ("sql", format!("SELECT 1 FROM t{}", ", unnest([1])".repeat(256)), "more than 256 times"),
        ("sql", format!("CREATE VIEW v0 AS SELECT 1; {views} SELECT * FROM v40"), "more than 256 times"),
        ("sql", format!("{defined} SELECT 1 FROM v0{named}"), "more than 100 times"),
        ("sql", format!("SELECT '{}'", "x".repeat(1 << 20)), "1 MiB"),
        ("janusql", format!("ASK {{ FILTER({}) }}", nested("(", ")", 5000)), "more than 64 deep"),
        ("janusql", format!("ASK {{ FILTER(1{}) }}", " + 1".repeat(201)), "more than 200"),
        ("janusql", format!("ASK {{ FILTER({}) }}", chain(" + 1 + 1 + 1")), "more than 10000"),
        ("janusql", format!("ASK {windows} {{}}"), "more than 64 windows"),
        (
            "janusql",
            format!("SELECT {} {{}}", numbered(1001, |n| format!("?v{n} "))),
            "more than 1000 variables",
        ),
        ("janusql", format!("ASK {{ ?s ?p ?o {exists} }}"), "more than 20000 operators"),
        ("janusql", format!("ASK {{ <urn:{}> ?p ?o }}", "x".repeat(4096)), "longer than 4096 bytes"),
        ("promql", nested("(", ")", 5000), "128"),
        ("promql", chain(" + 1"), "128"),
    ] {
        ask(&server, language, &text).refused(400, limit);
    }
    assert_well(&server);
    // At the limits, a query runs.
    for value in [nested("(", ")", 40), nested("CAST(", " AS INT)", 12), format!("1{}", " * 1".repeat(500))] {
        assert_eq!(ask(&server, "sql", &format!("SELECT {value} AS n")).lines(), [json!({"n": 1})]);
    }
}

fn a_mistake_far_into_a_line_is_reported() {
    let folder = folder_with(&[("q.sql", &format!("SELECT {}nothing", " ".repeat(70_000)))]);
    let said = complaint(folder.path(), "run q.sql", &[]);
    assert!(said.contains("line 1, column 70008: `nothing`") && said.len() < 1000, "{said}");
}

fn a_function_cannot_fill_the_memory() {
    let server = Server::start(&[]);
    for call in [
        "range(10000000000)",
        "generate_series(10000000000, 1, -1)",
        "generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2100-01-01', INTERVAL '1 millisecond')",
        "repeat('ab', 1000000000)",
        "array_resize([[1]], 2000, range(1000000))",
        "lpad('', 2000000000)",
        "replace(repeat('a', 100000), 'a', repeat('b', 100000))",
        "regexp_replace(repeat('a', 100000), '', repeat('b', 100000), 'g')",
        "list_repeat(1, 2000000000)",
        "array_resize([1], 2000000000)",
    ] {
        ask(&server, "sql", &format!("SELECT {call} IS NULL")).refused(422, "limit of 256 MiB");
    }
    let small =
        ask(&server, "sql", "SELECT range(1, 6, 2) AS r, lpad('7', 3, '0') AS p, repeat(NULL, 2) AS n");
    assert_eq!(small.lines(), [json!({"r": [1, 3, 5], "p": "007", "n": Value::Null})]);
    let seldom = "SELECT sum(length(replace(lpad('x', n), 'x', repeat('y', 1000)))) AS n
        FROM (SELECT unnest(range(100000, 100005)) AS n)";
    assert_eq!(ask(&server, "sql", seldom).lines(), [json!({"n": 505_005})]);
}

fn a_query_ends_at_its_timeout() {
    let server = Server::start(&["--query-timeout", "200ms"]);
    let numbers: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    let product = ["a", "b", "c", "d"].map(|name| format!("VALUES ?{name} {{ {} }}", numbers.join(" ")));
    let endless = format!("SELECT * {{ {} FILTER(?a + ?b + ?c + ?d < 0) }}", product.join(" "));
    ask(&server, "janusql", &endless).refused(422, "limit of 200ms");
}

fn a_run_keeps_to_its_memory_limit() {
    let rows: String = (0..2000).map(|n| format!("{},{n}\n", 1_700_000_000 + n)).collect();
    let folder = folder_with(&[("e.csv", &format!("ts,n\n{rows}"))]);
    let run = "run --input e=e.csv --memory-limit 4MiB -f csv -e";
    let pairs = "SELECT count(*) FROM (SELECT DISTINCT x.n, y.n AS m FROM e x, e y)";
    assert!(complaint(folder.path(), run, &[pairs]).contains("--memory-limit"));
    // The input does not fit either, and waits on disk.
    let run = run.replace("4MiB", "32KiB");
    assert_eq!(bifrons(folder.path(), &run, &["SELECT n FROM e WHERE n > 1998"]), "n\n1999\n");
}
