//! What a client of Janus sees: its routes, its errors and its frames.

use reqwest::Method;
use serde_json::{Value, json};

use crate::server::{Server, eventually};

crate::server::tests! {
    a_query_goes_through_its_life,
    refusals_have_the_statuses_and_texts_of_janus,
    live_frames_have_one_row_of_bare_terms,
    a_late_client_gets_the_historical_frames,
    a_baseline_comes_before_the_live_frames,
    revisions_are_sent_only_to_those_who_ask,
    a_slow_client_gets_every_row_in_order,
    a_failing_query_says_why_and_disturbs_no_other,
}

const INTEGER: &str = "<http://www.w3.org/2001/XMLSchema#integer>";
const HISTORY: &str =
    "1000 <urn:a> <urn:temp> \"10\"\n2000 <urn:a> <urn:temp> \"20\"\n3000 <urn:b> <urn:temp> \"5\"\n";
pub const MEAN: &str =
    "SELECT ?s (AVG(?v) AS ?m) FROM NAMED WINDOW <urn:w> ON STREAM <urn:in> [RANGE 1000 STEP 1000]
    WHERE { WINDOW <urn:w> { ?s <urn:temp> ?v } } GROUP BY ?s ORDER BY ?s";

/// A server whose stream `in` closes no window just because a test is slow.
pub fn patient_server(arguments: &[&str]) -> Server {
    let server = Server::start(arguments);
    server.send(server.request(Method::PUT, "/api/streams/in/settings").json(&json!({"idle": "PT1H"}))).ok();
    server
}

fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

fn a_query_goes_through_its_life() {
    let mut server = Server::start(&["-H", "localhost", "--max-batch-size-bytes=1", "--flush-interval-ms=1"]);
    let state = |server: &Server| {
        pick(&server.get("/api/queries/q").ok(), &["status", "is_running", "execution_count"])
    };
    let registration = json!({"query_id": "q", "janusql": MEAN, "baseline_mode": "LAST"});
    let registered = server.post("/api/queries", registration).ok();
    assert_eq!(pick(&registered, &["query_id", "query_text"]), json!(["q", MEAN]));
    assert!(
        registered["registered_at"]
            .as_u64()
            .unwrap()
            .abs_diff(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs())
            < 600
    );
    assert_eq!(server.get("/api/queries").ok(), json!({"queries": ["q"], "total": 1}));
    assert_eq!(state(&server), json!(["Registered", false, 0]));
    assert_eq!(server.socket_with("/api/queries/q/results", &[]).err(), Some(400));

    server.post("/api/queries/q/start", json!({})).ok();
    server.restart();
    assert_eq!(state(&server), json!(["Running", true, 1]));
    let shown = eventually("a reason", || {
        Some(server.get("/api/queries/q").ok()).filter(|query| query["silence"].is_string())
    });
    assert_eq!(shown["baseline_mode"], "Last");
    assert!(shown["silence"].as_str().unwrap().starts_with("no events"));
    let queries = &server.get("/ops/status").ok()["queries"];
    assert_eq!(
        pick(queries, &["total_registered_queries", "active_runtime_queries", "stopped_queries"]),
        json!([1, 1, 0])
    );

    let mut socket = server.socket("/api/queries/q/results");
    server.post("/api/queries/q/stop", Value::Null).ok();
    assert_eq!(socket.read(), Err(1000));
    assert_eq!(state(&server), json!(["Stopped", false, 1]));
    server.delete("/api/queries/q").ok();
    assert_eq!(server.get("/api/queries").ok()["total"], 0);
    assert_eq!(pick(&server.get("/health").ok(), &["status", "storage_error"]), json!(["ok", null]));
}

fn refusals_have_the_statuses_and_texts_of_janus() {
    let server = Server::start(&[]);
    let register = |body| server.post("/api/queries", body);
    let act = |path| server.post(path, Value::Null);
    register(json!({"query_id": "x", "janusql": "SELECT *\nWHERE { ?s ?p }"}))
        .refused(400, "Parse Error: line 2");
    register(json!({"query_id": "x", "janusql": MEAN, "baseline_mode": "mean"}))
        .refused(400, "baseline_mode");
    register(json!({"query_id": "x"})).refused(422, "janusql");
    server.run_query("q", MEAN);
    register(json!({"query_id": "q", "janusql": MEAN})).refused(400, "Registry Error: ");
    act("/api/queries/q/start").refused(400, "Execution Error: ");
    server.delete("/api/queries/q").refused(400, "running");
    act("/api/queries/q/stop").ok();
    act("/api/queries/q/stop").refused(400, "Execution Error: ");
    act("/api/queries/x/start").refused(400, "Registry Error: ");
    act("/api/queries/x/stop").refused(400, "Error: ");
    server.get("/api/queries/x").refused(404, "x");
    server.delete("/api/queries/x").refused(404, "x");
    assert_eq!(server.socket_with("/api/queries/x/results", &[]).err(), Some(404));
    act("/api/replay/stop").refused(400, "replay");
    server.post("/api/replay/start", json!({"input_file": "server.log"})).refused(400, "--replay-dir");
    assert_eq!(server.get("/api/replay/status").ok()["is_running"], false);

    for (media_type, body, status) in
        [("application/json", "{", 400), ("text/plain", "{}", 415), ("application/json", "{}", 422)]
    {
        let reply = server
            .send(server.request(Method::POST, "/api/queries").header("content-type", media_type).body(body));
        assert_eq!((reply.status, reply.header("content-type")), (status, "text/plain; charset=utf-8"));
    }
}

fn live_frames_have_one_row_of_bare_terms() {
    let server = patient_server(&[]);
    server.run_query(
        "a \"q\"",
        &MEAN.replace("(AVG(?v) AS ?m)", "(MAX(?v) AS ?m) ?unbound").replace("BY ?s O", "BY ?s ?unbound O"),
    );
    let path = "/api/queries/a%20%22q%22/results";
    let (mut plain, mut lossless) =
        (server.socket(path), server.socket(&format!("{path}?terms=sparql-json")));
    let lines = "10000 <urn:a> <urn:temp> \"18\"\n10500 <urn:b> <urn:temp> \"så \\\"varmt\\\"\"@da\n11000 <urn:a> <urn:temp> \"1\"";
    server.append("in", lines).ok();
    let frame = |bindings| {
        json!({"query_id": "a \"q\"", "type": "result", "source": "live", "timestamp": 11000, "bindings": [bindings],
            "window_end": "1970-01-01T00:00:11Z", "revision": 0, "seq": 1})
    };
    assert_eq!(plain.frame(), frame(json!({"s": "urn:a", "m": "18"})));
    assert_eq!(plain.frame(), frame(json!({"s": "urn:b", "m": "så \"varmt\""})));
    assert_eq!(lossless.frame()["bindings"][0]["m"]["datatype"], INTEGER.trim_matches(['<', '>']));
    let literal = json!({"type": "literal", "value": "så \"varmt\"", "xml:lang": "da"});
    assert_eq!(lossless.frame()["bindings"], json!([{"s": {"type": "uri", "value": "urn:b"}, "m": literal}]));

    let (mut newcomer, mut resumed) = (server.socket(path), server.socket(&format!("{path}?after=0")));
    server.flush("in");
    assert_eq!([newcomer.frame()["seq"].take(), resumed.frame()["seq"].take()], [2, 1]);
}

fn a_late_client_gets_the_historical_frames() {
    let server = Server::start(&[]);
    server.append("log", HISTORY).ok();
    let query = |window: &str| {
        format!(
            "SELECT ?s ?old FROM NAMED WINDOW <urn:h> ON LOG <urn:any> [{window}] {{ WINDOW <urn:h> {{ ?s <urn:temp> ?old }} }} ORDER BY ?old"
        )
    };
    server.run_query("q", &query("START 2000 END 3000"));
    server.run_query("empty", &query("START 0 END 5"));
    eventually("the result", || (server.get("/api/queries/q").ok()["status"] == "Completed").then_some(()));
    let rows = json!([{"s": "<urn:b>", "old": format!("\"5\"^^{INTEGER}")}, {"s": "<urn:a>", "old": format!("\"20\"^^{INTEGER}")}]);
    for (id, expected) in [("q", json!(["historical", 3000, rows])), ("empty", json!(["historical", 5, []]))]
    {
        let frame = server.socket(&format!("/api/queries/{id}/results")).frame();
        assert_eq!(pick(&frame, &["source", "timestamp", "bindings"]), expected);
    }
    server.post("/api/queries/q/stop", Value::Null).ok();
}

fn a_baseline_comes_before_the_live_frames() {
    let server = patient_server(&[]);
    server.append("in", HISTORY).ok();
    server.run_query(
        "q",
        "PREFIX : <urn:> REGISTER RStream :o AS SELECT ?s ?v ?old
        FROM NAMED WINDOW :w ON STREAM :in [RANGE 1000 STEP 1000] FROM NAMED WINDOW :h ON LOG :in [START 0 END 5000]
        USING BASELINE :h AGGREGATE
        WHERE { WINDOW :h { ?s :temp ?old } WINDOW :w { ?s :temp ?v } ?s <https://janus.rs/baseline#old> ?old }",
    );
    server.append("in", "10000 <urn:a> <urn:temp> \"18\"").ok();
    server.flush("in");
    let mut socket = server.socket("/api/queries/q/results");
    let historical = socket.frame();
    assert_eq!(
        (historical["source"].as_str(), historical["bindings"].as_array().map(Vec::len)),
        (Some("historical"), Some(3))
    );
    server.append("in", "20000 <urn:a> <urn:temp> \"12\"").ok();
    server.flush("in");
    let live = &socket.frame()["bindings"][0];
    assert_eq!((&live["v"], live["old"].as_str().unwrap().parse()), (&json!("12"), Ok(15.0)));
}

fn revisions_are_sent_only_to_those_who_ask() {
    let server = patient_server(&[]);
    server.run_query("q", &MEAN.replace("ORDER BY", "HAVING (AVG(?v) > 10) ORDER BY"));
    let (mut first, mut all) =
        (server.socket("/api/queries/q/results"), server.socket("/api/queries/q/results?revisions=1"));
    let mut step = |lines: &str| {
        server.append("in", lines).ok();
        server.flush("in");
        pick(&all.frame(), &["timestamp", "revision", "bindings"])
    };
    let rows = json!([{"s": "urn:a", "m": "12"}, {"s": "urn:b", "m": "14"}]);
    assert_eq!(step("1 <urn:a> <urn:temp> \"12\"\n2 <urn:b> <urn:temp> \"14\""), json!([1000, 0, rows]));
    assert_eq!(step("3 <urn:a> <urn:temp> \"0\"\n4 <urn:b> <urn:temp> \"0\""), json!([1000, 1, []]));
    assert_eq!(step("1001 <urn:a> <urn:temp> \"30\""), json!([2000, 0, [{"s": "urn:a", "m": "30"}]]));
    assert_eq!([(); 3].map(|()| first.frame()["seq"].take()), [1, 1, 3]);
}

fn a_slow_client_gets_every_row_in_order() {
    const IDS: u64 = 100_000;
    let server = patient_server(&[]);
    server.run_query(
        "q",
        "SELECT ?id FROM NAMED WINDOW <urn:w> ON STREAM <urn:in> [RANGE 1000 STEP 1000] { WINDOW <urn:w> { ?s ?p ?id } } ORDER BY ?id",
    );
    let mut socket = server.socket("/api/queries/q/results");
    server
        .append("in", (1..=IDS).map(|id| format!("{id} <urn:s> <urn:id> \"{id}\"\n")).collect::<String>())
        .ok();
    // All results are out before the client reads its first, and they are more than a socket's buffers hold.
    server.flush("in");
    (1..=IDS).for_each(|id| assert_eq!(socket.frame()["bindings"][0]["id"], id.to_string()));
}

fn a_failing_query_says_why_and_disturbs_no_other() {
    let server = patient_server(&["--max-total-memory-mb", "2"]);
    let greedy = "SELECT DISTINCT ?a ?b FROM NAMED WINDOW <urn:w> ON STREAM <urn:in> [RANGE 1000 STEP 1000]
        { WINDOW <urn:w> { ?s ?p ?a . ?t ?q ?b } }";
    server.run_query("greedy", greedy);
    let mut socket = server.socket("/api/queries/greedy/results");
    server
        .append("in", (0..=1000).map(|n| format!("{n} <urn:s> <urn:temp> \"{n}\"\n")).collect::<String>())
        .ok();
    let frame = socket.frame();
    assert!(frame["type"] == "error" && frame["error"].as_str().unwrap().contains("memory"), "{frame}");
    assert_eq!(socket.read(), Err(1011));
    assert!(server.get("/api/queries/greedy").ok()["status"].as_str().unwrap().starts_with("Failed("));
    server
        .post(
            "/api/query",
            json!({"janusql": greedy.replace("DISTINCT ?a ?b", "(COUNT(DISTINCT ?a * 1000 + ?b) AS ?n)")}),
        )
        .refused(422, "memory");

    server.post("/api/queries", json!({"query_id": "q", "janusql": MEAN})).ok();
    server.post("/api/queries/q/start?from=beginning", Value::Null).ok();
    server.flush("in");
    assert_eq!(server.results("q")[0]["rows"], json!([{"s": "urn:s", "m": 499.5}]));
}
