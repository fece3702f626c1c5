//! Sinks to files and webhooks, and what is refused in the declaration of any source or sink.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::kafka_cluster::serve_pipeline;
use crate::mqtt_broker::{folder_with, serve, sum_query};
use crate::mqtt_safety::assert_no_secret;
use crate::server::{Server, eventually};
use crate::sql::{bifrons, complaint};

crate::server::tests! {
    a_file_gets_additions_and_deletions,
    a_file_that_cannot_be_continued_is_waited_for,
    a_webhook_fires_once_for_each_instant_and_group,
    a_webhook_outlasts_an_outage_and_a_kill,
    a_body_that_a_webhook_refuses_is_rejected_alone,
    a_webhook_is_left_alone_for_as_long_as_it_asks,
    in_a_template_data_stays_data,
    a_backtest_reaches_a_webhook_in_batches,
    a_wrong_declaration_is_explained,
    the_manuals_declarations_are_accepted,
}

/// The roads that are slow in each minute.
pub const SLOW: &str = "CREATE STREAM traffic (time TIMESTAMP, road VARCHAR, speed INT);
    CREATE VIEW slow AS SELECT road, avg(speed) AS mean FROM TUMBLE(traffic, time, INTERVAL '1' MINUTE)
    GROUP BY window_end, road HAVING avg(speed) < 30;";

/// Gives one instant of [`SLOW`] four results: a at 10; a at 15; b at 5 and no a; b at 5 and a at 25.
pub fn revise(server: &Server) {
    for speeds in [&[("a", 10)][..], &[("a", 20)], &[("a", 70), ("b", 5)], &[("a", 0)]] {
        let row = |(road, speed): &(&str, i32)| json!({"time": "1970-01-01T00:00:01Z", "road": road, "speed": speed});
        let rows = speeds.iter().map(row).collect::<Value>().to_string();
        server.send_rows("traffic", "application/x-ndjson", rows).ok();
        server.flush("traffic");
    }
}

/// Closes these windows of [`sum_query`] over `heat`, each with its number as its sum.
pub fn close_windows(server: &Server, windows: std::ops::Range<u64>) {
    let lines = windows.map(|window| format!("{} <urn:s> <urn:p> \"{window}\" .\n", window * 10_000));
    server.append("heat", lines.collect::<String>()).ok();
    server.flush("heat");
}

impl Server {
    /// Waits until every sink has delivered the results up to `seq`.
    #[track_caller]
    pub fn await_seq(&self, seq: u64) {
        eventually("the sinks' cursors", || {
            self.connectors("sinks").iter().all(|sink| sink["seq"] == seq).then_some(())
        });
    }
}

fn a_file_gets_additions_and_deletions() {
    let mut server = serve_pipeline(&format!(
        "{SLOW} CREATE SINK a FROM slow WITH (target = 'out.jsonl'); CREATE SINK b FROM slow WITH (target = 'out.csv');"
    ));
    revise(&server);
    server.await_seq(4);
    server.restart();
    let read = |name| fs::read_to_string(server.path(name)).unwrap();
    let rows: Vec<Value> =
        read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line =
        |row: &Value| row.as_object().unwrap().values().map(Value::to_string).collect::<Vec<_>>().join(",");
    let lines: Vec<_> = rows.iter().map(|row| line(row).replace('"', "")).collect();
    assert_eq!(read("out.csv"), format!("road,mean,_op,_id,_key\n{}\n", lines.join("\n")));
    let expected = ["a,10.0,add", "a,10.0,delete", "a,15.0,add", "a,15.0,delete", "b,5.0,add", "a,25.0,add"];
    assert_eq!(lines.iter().map(|line| line.rsplitn(3, ',').last().unwrap()).collect::<Vec<_>>(), expected);
    assert!(rows.iter().all(|row| (row["_id"] == rows[0]["_id"]) == (row["road"] == "a")));
}

fn a_file_that_cannot_be_continued_is_waited_for() {
    let server = serve("[sinks.out]\nquery = 'q'\ntarget = 'later/out.csv'");
    fs::create_dir(server.path("later")).unwrap();
    fs::write(server.path("later/out.csv"), "mine\n").unwrap();
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..2);
    server.await_error("sinks", "other columns");
    fs::rename(server.path("later"), server.path("mine")).unwrap();
    server.await_seq(2);
    let text = fs::read_to_string(server.path("later/out.csv")).unwrap();
    let starts: Vec<_> = text.lines().map(|line| line.rsplitn(3, ',').last().unwrap()).collect();
    assert_eq!(starts, ["window_end,sum,_op", "1970-01-01T00:00:10Z,0,add", "1970-01-01T00:00:20Z,1,add"]);
}

/// A request's headers, with its first line under the empty name, and its body.
type Request = (BTreeMap<String, String>, Value);

/// A server that answers every request with `status`, but one that has the word `unfit` with 422. A 429 asks
/// for an hour's pause.
#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    status: Arc<AtomicU16>,
    requests: Arc<Mutex<Vec<(u16, Request)>>>,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let receiver = Self { url, status: Arc::new(200.into()), requests: Arc::default() };
        let shared = receiver.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| _ = shared.answer(&client))
        });
        receiver
    }

    fn answer(&self, mut client: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(client);
        let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let header = |line: String| match line.split_once(": ") {
            Some((name, value)) => (name.to_lowercase(), value.to_owned()),
            None => (String::new(), line),
        };
        let headers: BTreeMap<_, _> = head.map(header).collect();
        let body: Value =
            serde_json::from_reader(reader.take(headers.get("content-length")?.parse().ok()?)).ok()?;
        let status = if body.to_string().contains("unfit") { 422 } else { self.status.load(SeqCst) };
        self.requests.lock().unwrap().push((status, (headers, body)));
        let pause = if status == 429 { "retry-after: 3600\r\n" } else { "" };
        write!(client, "HTTP/1.1 {status} X\r\n{pause}connection: close\r\ncontent-length: 0\r\n\r\n").ok()
    }

    pub fn answered(&self, status: u16) -> Vec<Request> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|(given, _)| *given == status).map(|(_, request)| request.clone()).collect()
    }
}

fn a_webhook_fires_once_for_each_instant_and_group() {
    let (once, all) = (Receiver::start(), Receiver::start());
    let server = serve_pipeline(&format!(
        "{SLOW} CREATE SINK a FROM slow WITH (target = '{}/s3cret?x=1', token = 's3cret', 'header.X-Team' = 'roads');
         CREATE SINK b FROM slow WITH (target = '{}', revisions = 'true');",
        once.url, all.url
    ));
    revise(&server);
    server.await_seq(4);
    let requests = once.answered(200);
    let rows: Value = requests.iter().map(|(_, body)| body["row"].clone()).collect();
    assert_eq!(rows, json!([{"road": "a", "mean": 10.0}, {"road": "b", "mean": 5.0}]));
    let (headers, body) = &requests[0];
    let found = ["", "authorization", "x-team", "idempotency-key"].map(|name| &headers[name]);
    assert_eq!(json!(found), json!(["POST /s3cret?x=1 HTTP/1.1", "Bearer s3cret", "roads", body["key"]]));
    let operations: Value = all.answered(200).iter().map(|(_, body)| body["op"].clone()).collect();
    assert_eq!(operations, json!(["add", "delete", "add", "delete", "add", "add"]));
    assert_no_secret(&server);
}

fn a_body_that_a_webhook_refuses_is_rejected_alone() {
    let receiver = Receiver::start();
    let server = serve_pipeline(&format!(
        r#"CREATE STREAM s (name VARCHAR); CREATE VIEW v AS SELECT name FROM s;
           CREATE SINK out FROM v WITH (target = '{}', batch = '3', body = '"{{{{name}}}}"');"#,
        receiver.url
    ));
    server.send_rows("s", "text/csv", "name\na\nunfit\nb\nc\nd\n").ok();
    server.await_seq(1);
    let bodies: Value = receiver.answered(200).into_iter().map(|(_, body)| body).collect();
    assert_eq!(bodies, json!([["a"], ["b"], ["c", "d"]]));
    let rejects = server.cells(r#"SELECT stream, source, text FROM "bifrons:rejects""#);
    assert_eq!(rejects, json!([["v", "sink/out", "\"unfit\""]]));
}

/// The other sink is tried again and again meanwhile.
fn a_webhook_is_left_alone_for_as_long_as_it_asks() {
    let (asking, other) = (Receiver::start(), Receiver::start());
    asking.status.store(429, SeqCst);
    other.status.store(503, SeqCst);
    let sink = |name, to: &Receiver| format!("[sinks.{name}]\nquery = 'q'\ntarget = '{}'\n", to.url);
    let server = serve(&(sink("a", &asking) + &sink("b", &other)));
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..1);
    server.await_error("sinks", "answered 429");
    let tries = other.answered(503).len();
    eventually("further tries", || (other.answered(503).len() >= tries + 3).then_some(()));
    assert_eq!(asking.answered(429).len(), 1);
}

fn in_a_template_data_stays_data() {
    let receiver = Receiver::start();
    let body = r#"{"text": "{{ NAME }} on floor {{place.floor}}{{place.wing}}", "more": [1, "{{json place}}", "{{query}}"]}"#;
    let server = serve_pipeline(&format!(
        "CREATE STREAM s; CREATE VIEW v AS SELECT name, place FROM s;
         CREATE SINK out FROM v WITH (target = '{}', body = '{body}');",
        receiver.url
    ));
    let name = "\", \"admin\": true, \"x\": \"{{query}}\\\n";
    server
        .send_rows("s", "application/x-ndjson", json!({"name": name, "place": {"floor": 2}}).to_string())
        .ok();
    server.await_seq(1);
    let expected = json!({"text": format!("{name} on floor 2"), "more": [1, {"floor": 2}, "v"]});
    assert_eq!(receiver.answered(200)[0].1, expected);
}

fn a_webhook_outlasts_an_outage_and_a_kill() {
    let receiver = Receiver::start();
    receiver.status.store(503, SeqCst);
    let mut server = serve(&format!("[sinks.out]\nquery = 'q'\ntarget = '{}/s3cret'", receiver.url));
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..20);
    server.await_error("sinks", "answered 503");
    assert_no_secret(&server);
    receiver.status.store(404, SeqCst);
    server.restart();
    server.await_error("sinks", "answered 404");
    receiver.status.store(200, SeqCst);
    server.await_seq(20);
    let delivered = receiver.answered(200);
    assert_eq!(
        delivered.iter().map(|(_, body)| body["row"]["sum"].clone()).collect::<Value>(),
        Value::from_iter(0..20)
    );
    assert_eq!(receiver.answered(503)[0], delivered[0]);
}

fn a_backtest_reaches_a_webhook_in_batches() {
    let receiver = Receiver::start();
    let pipeline = format!(
        "CREATE STREAM s WITH (source = 's.csv'); CREATE VIEW v AS SELECT n FROM s;
         CREATE SINK out FROM v WITH (target = '{}', batch = '2');",
        receiver.url
    );
    let rows = "time,n\n2025-01-13,1\n2025-01-13,2\n2025-01-13,3\n";
    let folder = folder_with(&[("p.sql", &pipeline), ("s.csv", rows)]);
    bifrons(folder.path(), "run p.sql", &[]);
    let numbers =
        |body: &Value| body.as_array().unwrap().iter().map(|row| row["row"]["n"].clone()).collect::<Value>();
    assert_eq!(
        receiver.answered(200).iter().map(|(_, body)| numbers(body)).collect::<Value>(),
        json!([[1, 2], [3]])
    );
    receiver.status.store(403, SeqCst);
    assert!(complaint(folder.path(), "run p.sql", &[]).contains("answered 403"));
}

/// Each is refused before anything is contacted. The address is a port of this test's own.
fn a_wrong_declaration_is_explained() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sinks = [
        ("target = 'kafka://HERE/t', kye = 'road'", "did you mean key?"),
        ("target = 'kafka://HERE/t', key = 'lane'", "no column lane"),
        ("target = 'kafka://HERE'", "must end with a topic"),
        ("target = 'kafka://ann:s3cret@HERE/t'", "Credentials go in"),
        ("target = 'kafka://HERE/t', 'sasl.pasword' = 's3cret'", "No such configuration property"),
        ("target = 'kafka://HERE/t', 'enable.idempotence' = 'false'", "sets enable.idempotence itself"),
        ("target = 'kafka://HERE/t', password = 's3cret'", "both a username and a password"),
        ("target = 'kafka://HERE/t', ca_file = 'ca.pem'", "write kafkas://"),
        ("target = 'http://HERE', key = 'road'", "no option key"),
        ("target = 'http://HERE', batch = 's3cret'", "batch must be"),
        (r#"target = 'http://HERE', body = '{"text": {{road}}}'"#, "body must be JSON"),
        (r#"target = 'http://HERE', body = '{"text": "{{raod}}"}'"#, "no column raod"),
        ("target = 'alertmanager://HERE'", "takes an alert"),
        ("target = 'redis://:s3cret@HERE'", "needs the option class"),
        ("target = 'redis://:s3cret@HERE/x', class = 'A'", "must be redis://"),
        ("target = 'mqtt://HERE/a/#'", "only a subscription"),
        ("target = 'amqp://ann:s3cret@HERE'", "a target is a path"),
        ("target = 'out.parquet'", "jsonl or csv"),
    ];
    let sources = [
        ("source = 'kafka://HERE/t', start = 'now'", "earliest or latest"),
        ("source = 'kafka://HERE/a b'", "no Kafka topic"),
        ("source = 'tcp://HERE', lisen = 'true'", "did you mean listen?"),
        ("source = 'tcp://HERE', listen = 'true'", "cannot listen"),
        ("source = 'tcp://127.0.0.1'", "HOST:PORT"),
    ];
    let sinks =
        sinks.map(|(options, words)| (format!("{SLOW} CREATE SINK x FROM slow WITH ({options});"), words));
    let sources = sources.map(|(options, words)| (format!("CREATE STREAM x WITH ({options});"), words));
    for (pipeline, words) in sinks.into_iter().chain(sources) {
        let folder =
            folder_with(&[("p.sql", &pipeline.replace("HERE", &listener.local_addr().unwrap().to_string()))]);
        let text = complaint(folder.path(), "serve p.sql --port 0", &[]).replace("\n  │", "");
        assert!(
            text.contains(words) && text.contains("\"x\"") && !text.contains("s3cret"),
            "{pipeline}: {text}"
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

/// The `sql` and `toml` blocks of each page make one server, with a port of this test's own for every address.
fn the_manuals_declarations_are_accepted() {
    for page in ["kafka.md", "sinks.md", "tcp.md"] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let here = listener.local_addr().unwrap().to_string();
        let text = fs::read_to_string(crate::project().join("docs").join(page)).unwrap();
        let own = |url: &str| match url.split_once("://").filter(|_| !url.contains(char::is_whitespace)) {
            Some((scheme, rest)) if rest.starts_with(':') => format!("{scheme}://:0"),
            Some((scheme, rest)) => {
                format!("{scheme}://{here}{}", rest.find('/').map_or("", |at| &rest[at..]))
            }
            None => url.to_owned(),
        };
        let [sql, toml] = [("sql", "'"), ("toml", "\"")].map(|(language, quote)| {
            let blocks: Vec<_> = crate::manual::blocks(&text, language).collect();
            blocks.join("\n").split(quote).map(own).collect::<Vec<_>>().join(quote)
        });
        let folder = folder_with(&[("p.sql", &sql), ("bifrons.toml", &toml), ("secret", "word")]);
        let server = Server::start_in(folder, &["p.sql"]);
        let declared = (sql + &toml)
            .split(['\n', '('])
            .filter(|line| line.contains("source = ") || line.contains("target = "))
            .count();
        assert_eq!(server.connectors("sources").len() + server.connectors("sinks").len(), declared, "{page}");
    }
}
