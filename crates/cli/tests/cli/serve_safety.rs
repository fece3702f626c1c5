//! Safe defaults, the configuration, a full disk and shutting down.

use std::fs;
use std::io::Read;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::serve_janus::MEAN;
use crate::server::{Server, command, eventually};

crate::server::tests! {
    other_hosts_and_origins_are_refused,
    an_allowed_origin_may_read_replies,
    a_token_guards_every_route_and_is_never_shown,
    a_wrong_or_unsafe_setting_stops_the_start,
    the_configuration_declares_streams_and_queries,
    a_signal_closes_clients_and_the_store,
    a_full_disk_refuses_writes_and_recovers,
}

const SECRET: &str = "s3cr3t-7c1f";

fn other_hosts_and_origins_are_refused() {
    let server = Server::start(&["--allow-host", "Bifrons.Example"]);
    server.run_query("q", MEAN);
    assert!(server.log().contains("Listening on http://127.0.0.1:"));
    let with =
        |name, value: &str| server.send(server.request(Method::GET, "/api/queries").header(name, value));
    for host in ["localhost", "LOCALHOST:9", "[::1]:9", "bifrons.example:443"] {
        with("host", host).ok();
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "0.0.0.0"] {
        with("host", host).refused(403, "--allow-host");
    }
    assert_eq!(with("origin", &server.url).status, 200);
    for origin in ["https://other.example", "http://127.0.0.1:9", "null"] {
        let reply = with("origin", origin);
        reply.refused(403, "--allow-origin");
        assert_eq!(reply.header("access-control-allow-origin"), "");
        assert_eq!(server.socket_with("/api/queries/q/results", &[("origin", origin)]).err(), Some(403));
        // A page can send this without a preflight.
        let simple = server.request(Method::POST, "/api/streams/s").header("content-type", "text/plain");
        server.send(simple.header("origin", origin).body("<urn:a> <urn:p> \"1\"")).refused(403, "origin");
    }
    with("sec-fetch-site", "cross-site").refused(403, "another site");
    server.get("/api/streams/s").refused(404, "no stream");
}

fn an_allowed_origin_may_read_replies() {
    let origin = "http://localhost:5173";
    let mut server = Server::start(&["--allow-origin", "http://localhost:5173/", "--token", SECRET]);
    let preflight = server.request(Method::OPTIONS, "/api/queries").header("origin", origin);
    let preflight = preflight.header("access-control-request-method", "POST");
    let reply = server.send(preflight.header("access-control-request-headers", "authorization"));
    assert_eq!((reply.status, reply.header("access-control-allow-headers")), (200, "authorization"));
    let refusal = server.send(server.request(Method::GET, "/health").header("origin", origin));
    assert_eq!((refusal.status, refusal.header("access-control-allow-origin")), (401, origin));
    server.token = Some(SECRET.into());
    server.run_query("q", MEAN);
    let path = format!("/api/queries/q/results?access_token={SECRET}");
    assert!(server.socket_with(&path, &[("origin", origin)]).is_ok());
    assert_eq!(server.socket_with(&path, &[("origin", "http://localhost:5174")]).err(), Some(403));
}

fn a_token_guards_every_route_and_is_never_shown() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("token"), format!("\u{FEFF}{SECRET}\r\n")).unwrap();
    let mut server = Server::start_in(folder, &["--token-file", "token", "--log-level", "debug"]);
    server.token = Some(SECRET.into());
    let description = server.get("/openapi.json").ok();
    let in_query = MEAN.replace("urn:in", &format!("mqtt://user:{SECRET}@localhost/in"));
    let refusal = server.post("/api/queries", json!({"query_id": "q", "janusql": in_query}));
    refusal.refused(400, "password");
    assert!(!refusal.text.contains(SECRET));

    for token in [None, Some(SECRET[1..].to_owned())] {
        server.token = token;
        for (path, methods) in description["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(path, _)| !matches!(path.as_str(), "/" | "/console/{name}"))
        {
            for method in methods.as_object().unwrap().keys() {
                let reply = server.send(
                    server.request(method.to_uppercase().parse().unwrap(), &path.replace(['{', '}'], "")),
                );
                reply.refused(401, "token");
                assert_eq!(reply.header("www-authenticate"), "Bearer");
            }
        }
    }
    server.token = None;
    server.get(&format!("/health?access_token={SECRET}")).refused(401, "token");
    assert_eq!(server.socket_with("/api/queries/q/results?access_token=x", &[]).err(), Some(401));
    assert!(!server.log().contains(&SECRET[1..]));
    let help =
        command(&server.path("")).args(["serve", "--help"]).env("BIFRONS_TOKEN", SECRET).output().unwrap();
    assert!(!String::from_utf8(help.stdout).unwrap().contains(SECRET));
}

/// What a server says that does not start.
fn complaint(folder: &std::path::Path, arguments: &[&str]) -> String {
    let mut command = command(folder);
    command.arg("serve").args(arguments).stderr(std::process::Stdio::piped());
    let (mut process, mut text) = (crate::server::Process(command.spawn().unwrap()), String::new());
    assert!(!eventually("a refusal", || process.0.try_wait().unwrap()).success());
    process.0.stderr.take().unwrap().read_to_string(&mut text).unwrap();
    text
}

fn a_wrong_or_unsafe_setting_stops_the_start() {
    let server = Server::start(&[]);
    let refuses = |arguments: &[&str], words: &str| {
        let text = complaint(&server.path(""), arguments);
        assert!(text.contains(words) && !text.contains(SECRET), "{text}");
    };
    refuses(&["-p0", "-H", "0.0.0.0"], "needs a token");
    refuses(&["-p0", "--token", ""], "not empty");
    refuses(&["-p0", "-s", "store"], "another writer");
    refuses(&["-p", server.url.rsplit(':').next().unwrap()], "cannot listen");
    refuses(&["-p0", "--memory-limit", "1024"], "512MiB");
    refuses(&["-p0", "--config", "none.toml"], "cannot read none.toml");
    assert!(!server.path("data").exists());
    for (text, words) in [
        ("[server]\nprot = 1".to_owned(), "line 2: unknown field `prot`"),
        (format!("[server]\ntoken = \"{SECRET}"), "line 2"),
        (format!("[server]\ntoken = \"{SECRET} x\""), "one word"),
        (format!("mqtt = 'mqtt://user:{SECRET}@localhost'"), "line 1: expected a table"),
        ("[queries.q]\njanusql = \"SELECT\"".to_owned(), "the query \"q\": line 1"),
    ] {
        fs::write(server.path("bifrons.toml"), text).unwrap();
        refuses(&["-p0"], words);
    }
}

fn the_configuration_declares_streams_and_queries() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    let config = "\u{FEFF}[server]\r\nport = 1\r\n[streams.in]\r\ndelay = 'PT1S'\r\n[queries.q]\r\nfile = 'mean.rq'\r\nfrom = 'beginning'";
    fs::write(folder.path().join("etc/bifrons.toml"), config).unwrap();
    fs::write(folder.path().join("etc/mean.rq"), MEAN).unwrap();
    let mut server = Server::start_in(folder, &["--config", "etc/bifrons.toml"]);
    server.append("in", "1 <urn:a> <urn:temp> \"4\"").ok();
    server.flush("in");
    server.restart();
    assert_eq!(server.get("/api/streams/in/settings").ok()["delay_ms"], 1000);
    assert_eq!(
        (server.results("q").len(), &server.get("/api/queries/q").ok()["status"]),
        (1, &json!("Running"))
    );

    server.kill();
    fs::write(server.path("etc/mean.rq"), MEAN.replace("AVG", "MAX")).unwrap();
    assert!(
        complaint(&server.path(""), &["-p0", "-s", "store", "-c", "etc/bifrons.toml"])
            .contains("give it a new id")
    );
}

fn a_signal_closes_clients_and_the_store() {
    let mut server = Server::start(&[]);
    server.run_query("q", MEAN);
    for (signal, events) in [(Signal::INT, 1), (Signal::TERM, 2)] {
        server.append("in", "1 <urn:a> <urn:p> \"4\"").ok();
        let mut socket = server.socket("/api/queries/q/results");
        let following = server.request(Method::GET, "/api/queries/q/results?follow").send().unwrap();
        assert!(server.process.end(signal).success());
        assert_eq!(socket.read(), Err(1001));
        assert!(following.text().is_err());
        assert!(server.log().contains("Closed the store") && !server.log().contains("Gave up"));
        server.restart();
        assert_eq!(server.get("/api/streams/in").ok()["events"], events);
    }
}

/// A limit on the size of the server's files stands in for the disk.
fn a_full_disk_refuses_writes_and_recovers() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let mut server = crate::serve_janus::patient_server(&[]);
        let limit = |current| {
            let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
            prlimit(Some(server.process.id()), Resource::Fsize, limit).unwrap();
        };
        server.run_query("q", MEAN);
        server.append("in", "1 <urn:a> <urn:temp> \"4\"").ok();
        limit(Some(1));
        server
            .append("in", "2 <urn:a> <urn:temp> \"100\"\n5000 <urn:a> <urn:temp> \"100\"")
            .refused(507, "no space");
        server.append("in/load", "3 <urn:a> <urn:temp> \"100\"").refused(507, "no space");
        server
            .post("/api/queries", json!({"query_id": "r", "janusql": MEAN}))
            .refused(400, "Storage Error: ");
        // A full disk still has room for a few bytes in the last block of a file.
        let log =
            server.path("store/wal").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        limit(log.max().map(|bytes| bytes + 4096));
        assert_eq!([server.get("/health").status, server.get("/ops/status").status], [503; 2]);
        assert_eq!(server.query(MEAN)[0]["m"], 4);

        limit(getrlimit(Resource::Fsize).current);
        // A load balancer sends no write to a server that looks unhealthy, so health must return without one.
        eventually("health", || (server.get("/health").status == 200).then_some(()));
        server.append("in", "4 <urn:a> <urn:temp> \"6\"").ok();
        server.flush("in");
        server.restart();
        let rows: Vec<_> = server.results("q").iter().map(|result| result["rows"].clone()).collect();
        assert_eq!(rows, [json!([{"s": "urn:a", "m": 5}])]);
    }
}
