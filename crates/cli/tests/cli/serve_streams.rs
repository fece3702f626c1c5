//! Events and static graphs on their way in.

use std::io::{Cursor, Read, Write};
use std::net::{Shutdown, TcpStream};

use reqwest::Method;
use reqwest::blocking::Body;
use serde_json::{Value, json};

use crate::serve_janus::{MEAN, patient_server};
use crate::server::{Reply, Server};

crate::server::tests! {
    every_format_and_compression_gives_the_same_event,
    a_bad_line_refuses_the_request_unless_it_may_be_skipped,
    only_a_key_makes_a_repeat,
    a_long_body_streams_to_disk_and_is_all_or_nothing,
    streams_are_listed_configured_and_deleted,
    each_source_holds_the_watermark,
    graphs_are_replaced_listed_and_deleted,
}

fn post(server: &Server, path: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Reply {
    let request = server.request(Method::POST, &format!("/api/streams/{path}")).body(body);
    server.send(headers.iter().fold(request, |request, &(name, value)| request.header(name, value)))
}

fn events(server: &Server, stream: &str) -> Value {
    server.get(&format!("/api/streams/{stream}")).ok()["events"].take()
}

const LINES: (&str, &str) = ("content-type", "application/n-quads");

fn every_format_and_compression_gives_the_same_event() {
    let server = Server::start(&[]);
    let (when, time) = ("http://www.w3.org/ns/sosa/resultTime", "2024-05-01T12:00:00Z");
    let triples = format!("<urn:o> <urn:v> \"dry\" .\n<urn:o> <{when}> \"{time}\" .\n");
    let xml = format!(
        "<r:RDF xmlns:r='http://www.w3.org/1999/02/22-rdf-syntax-ns#' xmlns:u='urn:' xmlns:s='http://www.w3.org/ns/sosa/'>
        <r:Description r:about='urn:o'><u:v>dry</u:v><s:resultTime>{time}</s:resultTime></r:Description></r:RDF>"
    );
    let documents = [
        ("application/n-quads", triples.clone()),
        ("application/n-triples", format!("\u{FEFF}{}", triples.replace('\n', "\r\n"))),
        ("Text/Turtle; charset=UTF-8", triples.clone()),
        ("application/trig", format!("<urn:g> {{ {triples} }}")),
        ("application/rdf+xml", xml),
        ("application/ld+json", json!({"@id": "urn:o", "urn:v": "dry", when: time}).to_string()),
    ];
    for (media_type, text) in &documents {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
        for (encoding, body) in
            [("identity", text.clone().into()), ("gzip", gzip.finish().unwrap()), ("zstd", zstd)]
        {
            let headers = [("content-type", *media_type), ("content-encoding", encoding)];
            assert_eq!(post(&server, "s?time_predicate=sosa:resultTime", &headers, body).ok()["events"], 2);
        }
    }
    let query = format!(
        "SELECT ?v (COUNT(?v) AS ?n) FROM NAMED WINDOW <w> ON LOG <s> [START {time} END {time}] {{ WINDOW <w> {{ <urn:o> <urn:v> ?v }} }} GROUP BY ?v"
    );
    assert_eq!(server.query(&query), [json!({"v": "dry", "n": 18})]);
    post(&server, "s", &[("content-type", "image/png")], "a,b").refused(415, "application/n-quads");
    post(&server, "s", &[LINES, ("content-encoding", "br")], "").refused(415, "gzip");
    assert!(post(&server, "s/load?format=turtle", &[], triples).text.contains("?time"));
    post(&server, "s?skipbad", &[LINES], "").refused(400, "skip_bad");
}

fn a_bad_line_refuses_the_request_unless_it_may_be_skipped() {
    let server = Server::start(&[]);
    let lines = "1 <urn:a> <urn:p> \"1\" .\n2 <urn:a> oops .\n<urn:a> <urn:p> \"3\" .\n";
    server.append("s", lines).refused(400, "line 2");
    server.get("/api/streams/s").refused(404, "no stream");
    let stored = server.append("s?skip_bad", lines).ok();
    assert_eq!([&stored["events"], &stored["skipped"]], [2, 1]);
    assert!(stored["first_skipped"].as_str().unwrap().contains("oops"));
    // The line without a timestamp took the server's clock. A file of history has no such excuse.
    assert!(server.get("/api/streams/s").ok()["last_time"].as_str() > Some("2020"));
    assert_eq!(server.append("s/load?skip_bad=1", lines).ok()["skipped"], 2);
    server.append("bifrons:graphs", "").refused(400, "name");
    assert_eq!(server.append("s", "9000-01-01T00:00:00Z <urn:a> <urn:p> \"1\"").ok()["future_events"], 1);
}

fn only_a_key_makes_a_repeat() {
    let mut server = Server::start(&[]);
    let send = |server: &Server, path, key: &[_]| {
        let stored = post(server, path, &[&[LINES], key].concat(), "1 <urn:a> <urn:p> \"1\"").ok();
        (stored["events"].as_u64().unwrap(), stored["repeated"] == true)
    };
    let key = [("idempotency-key", "first")];
    assert_eq!([send(&server, "s", &[]), send(&server, "s", &[]), send(&server, "s", &key)], [(1, false); 3]);
    server.restart();
    assert_eq!([send(&server, "s", &key), send(&server, "other", &key)], [(0, true), (1, false)]);
    assert_eq!([send(&server, "s/load", &[]), send(&server, "s/load", &[])], [(1, false), (0, true)]);
    assert_eq!(events(&server, "s"), 4);
    post(&server, "s", &[LINES, ("idempotency-key", "")], "").refused(400, "Idempotency-Key");

    let turtle = [("content-type", "text/turtle")];
    (0..2).for_each(|_| drop(post(&server, "blank", &turtle, "[] <urn:p> 1 .").ok()));
    let query = "SELECT (COUNT(DISTINCT ?s) AS ?n) FROM NAMED WINDOW <w> ON LOG <blank> [START 0 END 9000-01-01T00:00:00Z] { WINDOW <w> { ?s ?p ?o } }";
    assert_eq!(server.query(query), [json!({"n": 2})]);
}

fn a_long_body_streams_to_disk_and_is_all_or_nothing() {
    let server = patient_server(&[]);
    server.run_query("q", MEAN);
    // Comments make a body long at little cost.
    let padded = |mib: usize, last: &str| {
        format!("1 <urn:a> <urn:temp> \"1\"\n{}{last}", format!("#{:1022}\n", "").repeat(mib << 10))
    };
    let (long, key) = (padded(33, "2 <urn:a> <urn:temp> \"2\""), ("idempotency-key", "long"));
    post(&server, "in", &[LINES], format!("oops\n{long}")).refused(400, "line 1");
    post(&server, "in", &[LINES], padded(33, "oops")).refused(400, "line 33794");
    for stated in [1000, 40 << 20] {
        let mut cut = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let head = format!(
            "POST /api/streams/in HTTP/1.1\r\nhost: localhost\r\ncontent-type: text/plain\r\ncontent-length: {stated}"
        );
        write!(cut, "{head}\r\n\r\n1 <urn:a> <urn:temp> \"9\"\n").unwrap();
        cut.shutdown(Shutdown::Write).unwrap();
        let mut reply = String::new();
        drop(cut.read_to_string(&mut reply));
        assert!(!reply.contains("200 OK"), "{reply}");
    }
    assert_eq!(events(&server, "in"), 0);

    assert_eq!(post(&server, "in", &[LINES, key], Body::new(Cursor::new(long.clone()))).ok()["events"], 2);
    assert_eq!(post(&server, "in", &[LINES, key], long.clone()).ok()["repeated"], true);
    assert_eq!(post(&server, "in", &[LINES], long.clone()).ok()["events"], 2);
    let packed = zstd::encode_all(padded(65, "3 <urn:a> <urn:temp> \"11\"").as_bytes(), 1).unwrap();
    assert_eq!(post(&server, "in", &[LINES], packed).ok()["events"], 2);
    server.flush("in");
    assert_eq!(server.results("q").last().unwrap()["rows"], json!([{"s": "urn:a", "m": 3}]));

    server
        .send(
            server.request(Method::PUT, "/api/streams/in/settings").json(&json!({"event_key": ["subject"]})),
        )
        .ok();
    assert_eq!(post(&server, "in", &[LINES], long).ok()["events"], 0, "the event key holds here too");
}

fn streams_are_listed_configured_and_deleted() {
    let mut server = Server::start(&[]);
    let configure = |server: &Server, body: Value| {
        server.send(server.request(Method::PUT, "/api/streams/a%2Fb/settings").json(&body))
    };
    configure(&server, json!({"delay": "soon"})).refused(422, "PT30M");
    configure(&server, json!({"dealy": 1})).refused(422, "dealy");
    let settings =
        configure(&server, json!({"delay": "PT2S", "retention": 86_400_000, "event_key": ["subject"]})).ok();
    assert_eq!(
        settings,
        json!({"delay_ms": 2000, "idle_ms": 5000, "retention_ms": 86_400_000, "event_key": ["subject"]})
    );
    assert_eq!(configure(&server, settings.clone()).ok(), settings);
    let stored = server
        .append("a%2Fb", "1000 <urn:a> <urn:p> \"1\"\n1000 <urn:a> <urn:p> \"2\"\n9000 <urn:a> <urn:p> \"3\"")
        .ok();
    assert_eq!([&stored["events"], &stored["repeated_events"]], [2, 1]);
    assert!(server.get("/metrics").text.contains("\nbifrons_events_total 2\n"));

    server.restart();
    assert_eq!(server.get("/api/streams/a%2Fb/settings").ok(), settings);
    let listed = &server.get("/api/streams").ok()["streams"][0];
    let expected = ["a/b", "1970-01-01T00:00:01Z", "1970-01-01T00:00:09Z", "1970-01-01T00:00:07Z"];
    assert_eq!(["name", "first_time", "last_time", "watermark"].map(|name| &listed[name]), expected);
    server.append("%22%5C%0A", "").ok();
    assert!(server.get("/metrics").text.contains("\nbifrons_stream_events{stream=\"\\\"\\\\\\n\"} 0\n"));

    server.run_query("q", MEAN);
    server.delete("/api/streams/in").refused(409, "\"q\"");
    server.delete("/api/streams/a%2Fb").ok();
    server.delete("/api/streams/a%2Fb").refused(404, "a/b");
    server.post("/api/streams/a%2Fb/flush", Value::Null).refused(404, "a/b");
}

fn each_source_holds_the_watermark() {
    let server = patient_server(&[]);
    server.append("in?source=slow", "1000 <urn:a> <urn:p> \"1\"").ok();
    server.append("in?source=fast", "9000 <urn:a> <urn:p> \"1\"").ok();
    let stream = server.get("/api/streams/in").ok();
    assert_eq!(json!([stream["watermark"], stream["active_sources"]]), json!(["1970-01-01T00:00:01Z", 2]));
}

fn graphs_are_replaced_listed_and_deleted() {
    let server = Server::start(&["--memory-limit", "1MiB"]);
    let put = |target: &str, media_type, body: &str| {
        let request = server.request(Method::PUT, &format!("/api/graphs?{target}"));
        server.send(request.header("content-type", media_type).body(body.to_owned()))
    };
    let listed = || server.get("/api/graphs").ok()["graphs"].take();
    assert_eq!(put("default", "text/turtle", "<urn:a> <urn:p> 1, 2, 2 .").ok()["triples"], 2);
    put("graph=urn:g", "text/turtle", "<urn:a> <urn:p> 3, 4 .").ok();
    put("graph=urn:g", "application/n-triples", "<urn:a> <urn:p> \"5\" .").ok();
    put("graph=urn:g", "text/turtle", "<urn:a> <urn:p> .").refused(400, "line 1");
    put("graph=g", "text/turtle", "").refused(400, "absolute");
    put("default", "text/turtle", &" ".repeat(2 << 20)).refused(413, "limit");
    assert_eq!(listed(), json!([{"graph": null, "triples": 2}, {"graph": "urn:g", "triples": 1}]));
    assert_eq!(server.query("SELECT ?o { GRAPH <urn:g> { ?s ?p ?o } }"), [json!({"o": "5"})]);

    server.delete("/api/graphs").refused(400, "?default");
    server.delete("/api/graphs?graph=urn:h").refused(404, "urn:h");
    server.delete("/api/graphs?graph=urn:g").ok();
    assert_eq!(listed(), json!([{"graph": null, "triples": 2}]));
    server.delete("/api/graphs?default").ok();
    assert_eq!(listed(), json!([]));
}
