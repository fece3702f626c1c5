//! Prometheus's API: remote write, queries and the lists that Grafana asks for.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use itertools::Itertools;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::server::{Reply, Server, eventually};

crate::server::tests! {
    answers_in_the_form_of_prometheus,
    refuses_in_the_form_of_prometheus,
    lists_series_labels_and_metadata,
    gives_the_status_codes_of_remote_write,
    a_repeated_sample_counts_once_across_files_and_restarts,
    a_pair_of_replicas_counts_once,
    a_registered_query_follows_writes_and_late_samples,
    a_full_disk_has_the_sender_try_again,
    kills_lose_no_acknowledged_sample,
}

const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2][..], &varint(content.len() as u64), content].concat()
}

/// The content of a `TimeSeries`, from `name label=value…` and samples with their times in seconds.
fn series(words: &str, samples: &[(i64, f64)]) -> Vec<u8> {
    let labels = words.split(' ').map(|word| word.split_once('=').unwrap_or(("__name__", word)));
    let labels = labels
        .map(|(name, value)| field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat()));
    let sample = |&(seconds, value): &(i64, f64)| {
        field(
            2,
            &[&[0x09][..], &value.to_le_bytes(), &[0x10], &varint(seconds.cast_unsigned() * 1000)].concat(),
        )
    };
    labels.chain(samples.iter().map(sample)).flatten().collect()
}

fn request(server: &Server, all: &[Vec<u8>]) -> RequestBuilder {
    let message: Vec<u8> = all.iter().flat_map(|series| field(1, series)).collect();
    let request = server.request(Method::POST, "/api/v1/write").header("content-encoding", "snappy");
    request.body(snap::raw::Encoder::new().compress_vec(&message).unwrap())
}

#[track_caller]
fn write(server: &Server, all: &[Vec<u8>]) {
    let reply = request(server, all).header("content-type", "application/x-protobuf").send().unwrap();
    assert_eq!(reply.status(), 204, "{:?}", reply.text());
}

/// Asks by GET and by POST, which must agree.
#[track_caller]
pub fn ask(server: &Server, route: &str, parameters: &[(&str, &str)]) -> Reply {
    let path = format!("/api/v1/{route}");
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    let post =
        server.request(Method::POST, &path).header("content-type", "application/x-www-form-urlencoded");
    let (got, posted) = (server.get(&format!("{path}?{form}")), server.send(post.body(form)));
    assert_eq!((got.status, &got.text), (posted.status, &posted.text));
    got
}

#[track_caller]
fn result(server: &Server, query: &str, time: &str) -> Value {
    ask(server, "query", &[("query", query), ("time", time)]).ok()["data"]["result"].take()
}

fn sql(server: &Server, text: &str) -> Vec<Value> {
    server.post("/api/query", json!({"sql": text})).lines()
}

/// The value of one of the server's own metrics.
pub fn figure(server: &Server, name: &str) -> Option<f64> {
    let (page, start) = (server.get("/metrics").text, format!("bifrons_prometheus_{name} "));
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

fn answers_in_the_form_of_prometheus() {
    let server = Server::start(&[]);
    assert_eq!(result(&server, "up", "0"), json!([]));
    write(
        &server,
        &[series("up job=b\"", &[(10, 1.0), (20, 0.5), (30, STALE)]), series("up job=a", &[(20, f64::NAN)])],
    );
    let text = |route, parameters: &[_]| ask(&server, route, parameters).text;
    assert_eq!(
        text(
            "query_range",
            &[("query", "up"), ("start", "1970-01-01T01:00:10+01:00"), ("end", "30"), ("step", "10s")]
        ),
        r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"__name__":"up","job":"a"},"values":[[20,"NaN"],[30,"NaN"]]},{"metric":{"__name__":"up","job":"b\""},"values":[[10,"1"],[20,"0.5"]]}]}}"#
    );
    assert_eq!(
        text("query", &[("query", "sort_desc(up)"), ("time", "20.25"), ("limit", "1")]),
        r#"{"status":"success","data":{"resultType":"vector","result":[{"metric":{"__name__":"up","job":"b\""},"value":[20.250,"0.5"]}]},"warnings":["results truncated due to limit"]}"#
    );
    assert_eq!(result(&server, "1+1", "4"), json!([4, "2"]));
    assert_eq!(result(&server, "'a'", "4.5"), json!([4.5, "a"]));
    assert_eq!(result(&server, "up{job!='a'}[1m]", "40")[0]["values"], json!([[10, "1"], [20, "0.5"]]));
    let forgetful = ask(&server, "query", &[("query", "up"), ("time", "29"), ("lookback_delta", "5")]);
    assert_eq!(forgetful.ok()["data"]["result"], json!([]));

    // A long reply is written in pieces.
    write(
        &server,
        &(0..300).map(|n| series(&format!("many n={n:03}"), &[(1, n.into())])).collect::<Vec<_>>(),
    );
    let long =
        ask(&server, "query_range", &[("query", "many"), ("start", "1"), ("end", "200"), ("step", "1")]).ok();
    let lasts = long["data"]["result"].as_array().unwrap().iter().map(|series| series["values"][199].clone());
    assert!(lasts.eq((0..300).map(|n| json!([200, n.to_string()]))));
}

fn refuses_in_the_form_of_prometheus() {
    let server = Server::start(&[]);
    write(&server, &[series("a job=x", &[(1, 1.0)]), series("b job=x", &[(1, 1.0)])]);
    let range = |start, end, step| vec![("query", "a"), ("start", start), ("end", end), ("step", step)];
    for (route, parameters, status, kind, words) in [
        ("query", vec![("query", "sum(a")], 400, "bad_data", "invalid parameter \"query\": 1:6: parse error"),
        ("query", vec![], 400, "bad_data", "\"query\""),
        ("query", vec![("query", "histogram_count(a)")], 400, "bad_data", "native histogram"),
        ("query", vec![("query", "a"), ("time", "noon")], 400, "bad_data", "to a valid timestamp"),
        ("query", vec![("query", "-{job='x'}"), ("time", "1")], 422, "execution", "same labelset"),
        ("query_range", range("2", "1", "1"), 400, "bad_data", "before start"),
        ("query_range", range("1", "2", "0"), 400, "bad_data", "\"step\""),
        ("query_range", range("0", "11001", "1"), 400, "bad_data", "11,000 points"),
        ("series", vec![], 400, "bad_data", "no match[]"),
        ("labels", vec![("match[]", "{job=~'.*'}")], 400, "bad_data", "\"match[]\""),
        ("labels", vec![("limit", "-1")], 400, "bad_data", "non-negative"),
    ] {
        let reply = ask(&server, route, &parameters);
        reply.refused(status, words);
        assert!(
            reply.text.starts_with(&format!(r#"{{"status":"error","errorType":"{kind}","#)),
            "{}",
            reply.text
        );
    }
}

fn lists_series_labels_and_metadata() {
    let server = Server::start(&[]);
    write(&server, &[series("up job=a http.path=/", &[(10, 1.0)]), series("up job=b", &[(50, 1.0)])]);
    let text = "# TYPE heat gauge\n# HELP heat How hot.\nheat{room=\"hall\"} 20 90\n# EOF\n";
    server.send_rows("rooms", "application/openmetrics-text", text).ok();
    let data = |route, parameters: &[_]| ask(&server, route, parameters).ok()["data"].take();
    assert_eq!(data("labels", &[]), json!(["__name__", "http.path", "job", "room"]));
    assert_eq!(data("labels", &[("match[]", "up"), ("start", "11")]), json!(["__name__", "job"]));
    assert_eq!(data("label/__name__/values", &[]), json!(["heat", "up"]));
    assert_eq!(data("label/job/values", &[("end", "49")]), json!(["a"]));
    assert_eq!(data("label/U__http_2e_path/values", &[]), json!(["/"]));
    assert_eq!(
        data("series", &[("match[]", "{job='b'}"), ("match[]", "{__name__=~'heat|up', job!='a'}")]),
        json!([{"__name__": "heat", "room": "hall"}, {"__name__": "up", "job": "b"}])
    );
    assert_eq!(data("metadata", &[]), json!({"heat": [{"type": "gauge", "help": "How hot.", "unit": ""}]}));
    assert_eq!(data("metadata", &[("metric", "up")]), json!({}));
    assert_eq!(data("status/buildinfo", &[])["version"], "3.5.0");
    assert_eq!(data("query_exemplars", &[("query", "up")]), json!([]));
    assert_eq!(server.get("/api/v1/rules").ok()["data"], json!({"groups": []}));
}

fn gives_the_status_codes_of_remote_write() {
    let server = Server::start(&[]);
    let good = series("up", &[(1, 1.0)]);
    let typed = |media_type| {
        server.send(request(&server, std::slice::from_ref(&good)).header("content-type", media_type))
    };
    typed("application/x-protobuf;proto=io.prometheus.write.v2.Request").refused(415, "remote write 1.0");
    typed("application/json").refused(415, "application/x-protobuf");
    let post = || server.request(Method::POST, "/api/v1/write");
    server.send(post().header("content-encoding", "zstd")).refused(415, "snappy");
    server.send(post().body("up 1")).refused(400, "Snappy");
    assert_eq!(result(&server, "up", "1"), json!([]));

    let histogram = [series("latency", &[]), field(4, &[])].concat();
    let reply = server.send(request(&server, &[histogram, series("job=nameless", &[(1, 1.0)]), good]));
    reply.refused(400, "1 native histogram samples and 1 invalid samples were left out");
    assert_eq!(result(&server, "up", "1")[0]["value"][1], "1");
    assert_eq!(figure(&server, "native_histograms_total"), Some(1.0));
    assert!(server.log().contains("Native histograms"));
}

fn a_repeated_sample_counts_once_across_files_and_restarts() {
    let mut server = Server::start(&[]);
    let batch = [series("m job=a", &[(10, 1.0), (30, 4.0)]), series("m job=b", &[(10, STALE)])];
    write(&server, &batch);
    write(&server, &batch);
    server.restart();
    write(&server, &[series("job=a m", &[(30, 100.0), (20, 2.0)])]);
    let loaded = server.send_rows(
        "metrics/load",
        "application/openmetrics-text",
        "m{job=\"a\"} 2 20\nm{job=\"a\"} 8 40\n",
    );
    assert_eq!(loaded.ok()["events"], 1);
    write(&server, &[series("m job=a", &[(40, 8.0)])]);
    assert_eq!(result(&server, "sum_over_time(m[1m])", "50")[0]["value"][1], "15");
    let rows = sql(
        &server,
        "SELECT name, job, count(*) AS n, CAST(sum(value) AS INT) AS total FROM metrics GROUP BY 1, 2",
    );
    assert_eq!(rows, [json!({"name": "m", "job": "a", "n": 4, "total": 15})]);
}

fn a_pair_of_replicas_counts_once() {
    let server = Server::start(&["--replica-label", "replica"]);
    for seconds in (10..=100).step_by(10) {
        if seconds <= 50 {
            write(&server, &[series("up replica=one", &[(seconds, 1.0)])]);
        }
        write(&server, &[series("up replica=two", &[(seconds + 3, 2.0)])]);
    }
    let found = result(&server, "up[2m]", "110");
    let times: Vec<_> = found[0]["values"].as_array().unwrap().iter().map(|point| point[0].clone()).collect();
    assert_eq!(
        (&found[0]["metric"], json!(times)),
        (&json!({"__name__": "up"}), json!([10, 20, 30, 40, 50, 73, 83, 93, 103]))
    );
}

fn a_registered_query_follows_writes_and_late_samples() {
    let server = Server::start(&[]);
    server.post("/api/queries", json!({"query_id": "q", "promql": "sum(sum_over_time(m[1m]))"})).ok();
    server.post("/api/queries/q/start", Value::Null).ok();
    let sums = || -> Vec<_> {
        let first =
            server.results("q").into_iter().filter(|result| result["window_end"] == "1970-01-01T00:01:00Z");
        first.map(|result| result["rows"][0]["value"].as_f64()).collect()
    };
    write(&server, &[series("m job=a", &[(10, 1.0), (60, 2.0), (61, 4.0)])]);
    eventually("the first result", || (sums() == [Some(3.0)]).then_some(()));
    write(&server, &[series("m job=b", &[(20, 10.0)])]);
    eventually("the revision", || (sums() == [Some(3.0), Some(13.0)]).then_some(()));
}

/// The number that the refused series got goes to another, which must not inherit its labels or samples.
fn a_full_disk_has_the_sender_try_again() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let (mut server, usual) = (Server::start(&[]), getrlimit(Resource::Fsize));
        let [first, refused, other] = [("a", 1.0), ("b", 2.0), ("c", 3.0)]
            .map(|(job, value)| [series(&format!("m job={job}"), &[(1, value)])]);
        write(&server, &first);
        prlimit(Some(server.process.id()), Resource::Fsize, Rlimit { current: Some(1), ..usual }).unwrap();
        server.send(request(&server, &refused)).refused(507, "no space");
        prlimit(Some(server.process.id()), Resource::Fsize, usual).unwrap();
        for batch in [other, refused] {
            eventually("room", || (request(&server, &batch).send().unwrap().status() == 204).then_some(()));
        }
        for _ in 0..2 {
            let found = result(&server, "m", "1");
            let pairs =
                found.as_array().unwrap().iter().map(|each| json!([each["metric"]["job"], each["value"][1]]));
            assert_eq!(
                pairs.sorted_by_key(Value::to_string).collect::<Value>(),
                json!([["a", "1"], ["b", "2"], ["c", "3"]])
            );
            server.restart();
        }
    }
}

/// A sender repeats whatever was not acknowledged, as Prometheus does. Each scrape also brings a new series.
fn kills_lose_no_acknowledged_sample() {
    let (mut server, done) = (Server::start(&[]), AtomicI64::new(0));
    let scrape = |seconds: i64| -> Vec<_> {
        let names = (0..50).map(|n| format!("m n={n}")).chain([format!("m born={seconds}")]);
        names.map(|words| series(&words, &[(seconds, seconds as f64)])).collect()
    };
    for round in 1..=4 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while request(&server, &scrape(done.load(Relaxed)))
                    .send()
                    .is_ok_and(|reply| reply.status() == 204)
                {
                    done.fetch_add(1, Relaxed);
                }
            });
            eventually("some writes", || (done.load(Relaxed) >= round * 20).then_some(()));
            rustix::process::kill_process(server.process.id(), rustix::process::Signal::KILL).unwrap();
        });
        server.restart();
    }
    let scrapes = done.into_inner() + 1;
    write(&server, &scrape(scrapes - 1));
    assert_eq!(sql(&server, "SELECT count(*) AS n FROM metrics"), [json!({"n": 51 * scrapes})]);
    let mixed_up = "SELECT count(*) AS n FROM metrics WHERE CAST(born AS DOUBLE) <> value";
    assert_eq!(sql(&server, mixed_up), [json!({"n": 0})]);
    let total = result(&server, "sum(sum_over_time(m[1d]))", "86000");
    assert_eq!(total[0]["value"][1], (51 * scrapes * (scrapes - 1) / 2).to_string());
}
