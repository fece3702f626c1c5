//! Results on their way out: stored ones, event streams, one-shot queries and the SPARQL Protocol.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use serde_json::{Value, json};

use crate::serve_janus::{MEAN, patient_server};
use crate::server::{Reply, Server, eventually};

crate::server::tests! {
    stored_results_resume_after_a_seq,
    an_event_stream_resumes_after_its_last_id,
    a_backtest_takes_bounds_and_formats,
    a_failure_midway_breaks_the_reply_off,
    a_long_result_comes_whole_and_in_order,
    a_query_ends_when_its_client_goes,
    the_sparql_protocol_answers,
    the_sparql_protocol_refuses,
}

pub const READINGS: &str =
    "1 <urn:a> <urn:temp> \"1\"\n1001 <urn:a> <urn:temp> \"2.5\"\n2001 <urn:a> <urn:temp> \"3\"\n";

fn answered() -> Server {
    let server = patient_server(&[]);
    server.run_query("q", MEAN);
    server.append("in", READINGS).ok();
    server.flush("in");
    server
}

fn stored_results_resume_after_a_seq() {
    let mut server = answered();
    server.restart();
    let read = |parameters: &str| server.get(&format!("/api/queries/q/results?{parameters}"));
    let second = json!({"seq": 2, "window_end": "1970-01-01T00:00:02Z", "revision": 0, "source": "live", "rows": [{"s": "urn:a", "m": 2.5}]});
    assert_eq!(read("after=1&limit=1").lines(), [second]);
    assert_eq!(["", "after=2", "after=3"].map(|parameters| read(parameters).lines().len()), [3, 1, 0]);
    assert_eq!(read("terms=ntriples").lines()[0]["rows"][0]["s"], "<urn:a>");
    read("after=4").refused(400, "registered anew");
    read("after=-1").refused(400, "after");

    let following = server.request(Method::GET, "/api/queries/q/results?after=3&follow").send().unwrap();
    server.append("in", "2 <urn:a> <urn:temp> \"3\"").ok();
    let revised: Value =
        serde_json::from_str(&BufReader::new(following).lines().next().unwrap().unwrap()).unwrap();
    assert_eq!([&revised["seq"], &revised["revision"], &revised["rows"][0]["m"]], [4, 1, 2]);
}

fn an_event_stream_resumes_after_its_last_id() {
    let server = answered();
    let request =
        server.request(Method::GET, "/api/queries/q/results?after=0").header("accept", "text/event-stream");
    let reply = request.header("last-event-id", "2").send().unwrap();
    assert_eq!(reply.headers()["content-type"], "text/event-stream");
    let mut lines =
        BufReader::new(reply).lines().map(Result::unwrap).filter(|line| !matches!(line.trim(), "" | ":"));
    server.append("in", "9000 <urn:a> <urn:temp> \"9\"").ok();
    server.flush("in");
    for stored in &server.results("q")[2..=3] {
        assert_eq!(
            [lines.next().unwrap(), lines.next().unwrap()],
            [format!("id: {}", stored["seq"]), format!("data: {stored}")]
        );
    }
    server.post("/api/queries/q/stop", Value::Null).ok();
    server.delete("/api/queries/q").ok();
    assert_eq!(lines.next(), None);
}

fn a_backtest_takes_bounds_and_formats() {
    let server = answered();
    assert_eq!(server.query(MEAN)[0], json!({"window_end": "1970-01-01T00:00:01Z", "s": "urn:a", "m": 1}));
    let expected = "window_end,s,m\n1970-01-01T00:00:02Z,urn:a,2.5\n";
    let bounded = json!({"janusql": MEAN, "from": 2000, "to": "1970-01-01T00:00:02Z", "format": "csv"});
    assert_eq!(server.post("/api/query", bounded).text.replace('\r', ""), expected);
    let plain = |path, accept| {
        let request = server.request(Method::POST, path).header("content-type", "application/sparql-query");
        server.send(request.header("accept", accept).body(MEAN))
    };
    assert_eq!(plain("/api/query?from=2000&to=2000", "text/csv").text.replace('\r', ""), expected);
    assert!(plain("/api/query?format=parquet", "*/*").text.ends_with("PAR1"));
    assert!(plain("/api/explain", "*/*").text.contains("of the stream \"in\" (3 events)"));
    plain("/api/query", "text/turtle").refused(406, "application/x-ndjson");
    plain("/api/query?from=2&to=1", "*/*").refused(400, "after its last");
    server.post("/api/query", json!({"janusql": MEAN, "form": 1})).refused(422, "form");

    server
        .post("/api/query", json!({"janusql": MEAN.replace("urn:in", "urn:out")}))
        .refused(400, "no stream \"out\"");
    server.post("/api/query", json!({"janusql": " ".repeat(9 << 20)})).refused(413, "limit");
}

/// Stores events whose last has a character that XML cannot hold, and gives the query that returns them in order.
pub fn store_what_xml_cannot_hold(server: &Server) -> &'static str {
    let lines: String = (0..5000).map(|n| format!("{n} <urn:s> <urn:p> \"{n}\"\n")).collect();
    server.append("text", lines + "9000 <urn:s> <urn:p> \"\\u0001\"").ok();
    "SELECT ?o FROM NAMED WINDOW <w> ON STREAM <text> [RANGE 1000 STEP 1000] { WINDOW <w> { ?s ?p ?o } }"
}

fn a_failure_midway_breaks_the_reply_off() {
    let server = Server::start(&[]);
    let body = json!({"janusql": store_what_xml_cannot_hold(&server), "format": "sparql-xml"});
    let (mut reply, mut text) =
        (server.request(Method::POST, "/api/query").json(&body).send().unwrap(), String::new());
    assert_eq!(reply.status(), 200);
    assert!(reply.read_to_string(&mut text).is_err());
    assert!(
        text.lines().last().unwrap().starts_with("{\"error\":\"XML cannot hold")
            && !text.contains("</sparql>")
    );
}

fn a_long_result_comes_whole_and_in_order() {
    let server = Server::start(&[]);
    let rows: String = (0..70_000).map(|n| format!("{n}\n")).collect();
    let table = format!("n\n{rows}");
    server.send(server.request(Method::PUT, "/api/tables/t?format=csv").body(table.clone())).ok();
    let request =
        server.request(Method::POST, "/api/query?format=csv").header("content-type", "application/sql");
    assert!(server.send(request.body("SELECT n FROM t ORDER BY n")).text == table);
}

fn a_query_ends_when_its_client_goes() {
    let server = Server::start(&[]);
    let numbers: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    let product =
        ["a", "b", "c", "d"].map(|name| format!("VALUES ?{name} {{ {} }}", numbers.join(" "))).join(" ");
    let metric = |name: &str| -> f64 {
        let page = server.get("/metrics").text;
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    };
    // One fills the connection, and one never has a row to send.
    for query in [
        format!("SELECT * {{ {product} }}"),
        format!("SELECT * {{ {product} FILTER(?a + ?b + ?c + ?d < 0) }}"),
    ] {
        let mut client = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let head = "POST /api/query HTTP/1.1\r\nhost: localhost\r\ncontent-type: text/plain";
        write!(client, "{head}\r\ncontent-length: {}\r\n\r\n{query}", query.len()).unwrap();
        let idle_s = metric("process_cpu_seconds_total");
        eventually("it to run", || {
            (metric("bifrons_one_shot_queries") == 1.0 && metric("process_cpu_seconds_total") > idle_s + 0.5)
                .then_some(())
        });
        drop(client);
        eventually("it to end", || (metric("bifrons_one_shot_queries") == 0.0).then_some(()));
        eventually("the server to rest", || {
            let before_s = metric("process_cpu_seconds_total");
            std::thread::sleep(std::time::Duration::from_millis(500));
            (metric("process_cpu_seconds_total") < before_s + 0.025).then_some(())
        });
    }
}

fn sparql(server: &Server, parameters: &[(&str, &str)], accept: &str) -> Reply {
    server.send(server.request(Method::GET, "/sparql").query(parameters).header("accept", accept))
}

fn the_sparql_protocol_answers() {
    let server = Server::start(&[]);
    let graphs = "<urn:s> <urn:p> 0 . <urn:1> { <urn:s> <urn:p> 1 } <urn:2> { <urn:s> <urn:p> 2 }";
    server.send(server.request(Method::PUT, "/api/graphs?format=trig").body(graphs)).ok();
    let post = |path, media_type, body| {
        server.send(server.request(Method::POST, path).header("content-type", media_type).body(body))
    };
    assert_eq!(sparql(&server, &[("query", "ASK {}")], "*/*").ok()["boolean"], true);
    assert_eq!(
        post("/sparql", "application/x-www-form-urlencoded", "query=ASK+%7B%7D&default-graph-uri=").ok()["boolean"],
        true
    );
    assert_eq!(
        post("/sparql?default-graph-uri=urn:2", "application/sparql-query", "ASK { ?s ?p 0 }").ok()["boolean"],
        false
    );

    let values = |from: &str, dataset: &[(&str, &str)]| {
        let query = format!(
            "SELECT ?o ?g {from} {{ {{ ?s ?p ?o }} UNION {{ GRAPH ?g {{ ?s ?p ?o }} }} }} ORDER BY ?o"
        );
        sparql(&server, &[&[("query", &*query)], dataset].concat(), "text/csv").text.replace("\r\n", " ")
    };
    assert_eq!(values("", &[]), "o,g 0, 1,urn:1 2,urn:2 ");
    assert_eq!(values("FROM <urn:1>", &[]), "o,g 1, ");
    assert_eq!(values("FROM <urn:1>", &[("default-graph-uri", "urn:2")]), "o,g 2, ");
    assert_eq!(values("", &[("default-graph-uri", "urn:1"), ("default-graph-uri", "urn:2")]), "o,g 1, 2, ");
    assert_eq!(
        values("", &[("default-graph-uri", "urn:1"), ("named-graph-uri", "urn:2")]),
        "o,g 1, 2,urn:2 "
    );
    assert_eq!(values("", &[("named-graph-uri", "urn:1")]), "o,g 1,urn:1 ");

    for (query, accept, media_type) in [
        ("SELECT * {}", "*/*", "application/sparql-results+json"),
        ("ASK {}", "application/sparql-results+xml", "application/sparql-results+xml"),
        ("DESCRIBE <urn:s>", "*/*", "text/turtle"),
        (
            "CONSTRUCT WHERE { ?s ?p ?o }",
            "application/sparql-results+json, application/rdf+xml;q=0.5",
            "application/rdf+xml",
        ),
    ] {
        let reply = sparql(&server, &[("query", query)], accept);
        assert_eq!((reply.status, reply.header("content-type")), (200, media_type));
    }
}

fn the_sparql_protocol_refuses() {
    let server = Server::start(&[]);
    let post = |media_type, body: &[u8]| {
        server.send(
            server.request(Method::POST, "/sparql").header("content-type", media_type).body(body.to_vec()),
        )
    };
    server.send(server.request(Method::PUT, "/sparql?query=ASK{}")).refused(405, "PUT");
    sparql(&server, &[], "*/*").refused(400, "exactly one");
    sparql(&server, &[("query", "ASK {}"), ("query", "ASK {}")], "*/*").refused(400, "exactly one");
    sparql(&server, &[("query", "ASK {")], "*/*").refused(400, "line 1");
    sparql(&server, &[("query", "ASK {}"), ("default-graph-uri", "urn:none")], "*/*")
        .refused(400, "nothing is fetched");
    sparql(&server, &[("query", "ASK {}")], "image/png").refused(406, "sparql-results+json");
    sparql(&server, &[("update", "CLEAR ALL")], "*/*").refused(400, "Update");
    server.get("/sparql?query=ASK{FILTER('%E5')}").refused(400, "UTF-8");
    post("application/sparql-update", b"CLEAR ALL").refused(400, "Update");
    post("text/plain", b"ASK {}").refused(415, "application/sparql-query");
    post("application/sparql-query; charset=UTF-16", b"\xFF\xFEA\0S\0K\0{\0}\0").refused(400, "UTF-8");
}
