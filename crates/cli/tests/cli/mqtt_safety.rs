//! TLS, passwords, and what a query may make the server contact.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mqtt_broker::{
    Mosquitto, folder_with, in_both_versions, numbered, serve, sum_query, with_mosquitto,
};
use crate::server::{Server, command};
use crate::{stdout, trial};

const PASSWORD: &str = "s3cret/word";
/// What no output may hold, however it is encoded.
const SECRET: &str = "s3cret";
const SOURCE: &str = "sources = [{ stream = 'all', topics = ['in'] }]";

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        with_mosquitto("mqtt::a_failed_login_is_explained", failed_logins),
        with_mosquitto("mqtt::only_a_named_broker_is_contacted", named_brokers),
        with_mosquitto("mqtt::the_manuals_configuration_works", manual),
        trial("mqtt::a_wrong_configuration_is_explained", wrong_configurations),
    ];
    trials.extend(in_both_versions("mqtt::tls_with_a_password_and_a_certificate", tls));
    trials
}

fn run_in(folder: &Path, line: &str) {
    let mut words = line.split(' ');
    stdout(Command::new(words.next().unwrap()).args(words).current_dir(folder)).unwrap();
}

/// Makes `NAME.pem` and `NAME.key` for the authorities `ca` and `stranger`, and for a `broker` and a `client` of the first.
pub fn make_certificates(folder: &Path) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let signed =
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, signer) in [("ca", "-batch"), ("stranger", "-batch"), ("broker", signed), ("client", signed)] {
        run_in(folder, &format!("{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {signer}"));
    }
}

/// A broker that demands TLS, a certificate of its authority and a password. Its own certificate is for 127.0.0.1.
fn guarded_broker() -> Mosquitto {
    let folder = folder_with(&[("password", &format!("\u{FEFF}{PASSWORD}\r\n"))]);
    make_certificates(folder.path());
    run_in(folder.path(), &format!("mosquitto_passwd -c -b passwords ann {PASSWORD}"));
    let settings = "cafile ca.pem\ncertfile broker.pem\nkeyfile broker.key\nrequire_certificate true";
    Mosquitto::start_in(folder, &format!("{settings}\npassword_file passwords"))
}

/// The settings with which that broker lets Bifrons in. `DIR` stands for its folder and `PORT` for its port.
const LOGIN: &str = "[mqtt.plant]
    url = 'mqtts://127.0.0.1:PORT'
    username = 'ann'
    password_file = 'DIR/password'
    ca_file = 'DIR/ca.pem'
    certificate_file = 'DIR/client.pem'
    key_file = 'DIR/client.key'";

fn serve_guarded(broker: &Mosquitto, settings: &str) -> Server {
    let settings = settings.replace("PORT", &broker.port.to_string());
    serve(&format!("{}\n{SOURCE}", settings.replace("DIR/", broker.path("").to_str().unwrap())))
}

pub fn assert_no_secret(server: &Server) {
    for text in [server.log(), server.get("/ops/status").text, server.get("/metrics").text] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

fn tls(version: &str) {
    let broker = guarded_broker();
    let server = serve_guarded(&broker, &format!("{LOGIN}\nversion = '{version}'"));
    server.await_subscriptions();
    fs::write(broker.path("events.nq"), numbered(0..2000)).unwrap();
    let url = format!("mqtts://ann@127.0.0.1:{}/in", broker.port);
    let mut replay = command(&broker.path(""));
    replay.args(["replay", "events.nq", "--to", &url, "--rate", "0", "--mqtt-version", version]);
    replay.args(["--ca-file", "ca.pem", "--certificate-file", "client.pem", "--key-file", "client.key"]);
    stdout(replay.env("BIFRONS_MQTT_PASSWORD", PASSWORD)).unwrap();
    server.await_events("all", 2000);
    assert_no_secret(&server);
}

fn failed_logins() {
    let broker = guarded_broker();
    let without =
        |word: &str| LOGIN.lines().filter(|line| !line.contains(word)).collect::<Vec<_>>().join("\n");
    for (settings, words) in [
        (LOGIN.replace("password_file = 'DIR/password'", "password = 'not-the-s3cret'"), "not authorized"),
        (LOGIN.replace("ca.pem", "stranger.pem"), "TLS failed: invalid peer certificate"),
        (LOGIN.replace("127.0.0.1", "localhost"), "not valid for name"),
        (without("client."), "client certificate"),
        ("[mqtt.plant]\nurl = 'mqtt://ann:s3cret%2Fword@127.0.0.1:PORT'".to_owned(), "does it need mqtts://"),
    ] {
        let server = serve_guarded(&broker, &settings);
        server.await_error("sources", words);
        assert_no_secret(&server);
    }
}

fn named_brokers() {
    let (broker, unnamed) = (Mosquitto::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = unnamed.local_addr().unwrap().port();
    let mut server = broker.serve("5", "open_topics = ['open/#']\n[server]\nreplay_dir = '.'");
    for (id, iri, words) in [
        ("port", format!("mqtt://127.0.0.1:{port}/open/a"), "--mqtt"),
        ("tls", format!("mqtts://127.0.0.1:{}/open/a", broker.port), "without TLS"),
        ("closed", format!("{}/+/a", broker.url()), "outside the open_topics"),
        ("shared", format!("{}/$share/workers/open/a", broker.url()), "only a declared source"),
        ("filter", format!("{}/open/a+", broker.url()), "whole level"),
    ] {
        server.post("/api/queries", json!({"query_id": id, "janusql": sum_query(&iri)})).ok();
        server.post(&format!("/api/queries/{id}/start"), Value::Null).refused(400, words);
    }
    let login = sum_query(&format!("mqtt://ann:{SECRET}@127.0.0.1:{}/open/a", broker.port));
    let reply = server.post("/api/queries", json!({"query_id": "login", "janusql": login}));
    assert!(reply.status == 400 && !reply.text.contains(SECRET), "{reply:?}");
    fs::write(server.path("events.nq"), numbered(0..1)).unwrap();
    for (port, topic, words) in
        [(port, "open/a", "--mqtt"), (broker.port, "closed", "outside the open_topics")]
    {
        let mqtt = json!({"host": "127.0.0.1", "port": port, "client_id": "x", "keep_alive_secs": 30});
        let request =
            json!({"input_file": "events.nq", "broker_type": "mqtt", "topics": [topic], "mqtt_config": mqtt});
        server.post("/api/replay/start", request).refused(400, words);
    }
    server.run_query("plain", &sum_query("http://example.org/closed"));
    assert!(server.connectors("sources").is_empty() && !broker.log().contains("New client"));
    unnamed.set_nonblocking(true).unwrap();
    assert_eq!(unnamed.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    // A query that was allowed once does not name a broker for ever.
    server.run_query("open", &sum_query(&format!("{}/open/#", broker.url())));
    server.await_subscriptions();
    fs::remove_file(server.path("bifrons.toml")).unwrap();
    server.restart();
    server.await_error("sources", "--mqtt");
}

/// The first `toml` block of the manual, with the test's broker in place of the example's.
fn manual() {
    let page = fs::read_to_string(crate::project().join("docs/mqtt.md")).unwrap();
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let broker = guarded_broker();
    let login = "username = 'ann'\ncertificate_file = 'client.pem'\nkey_file = 'client.key'";
    let example = example.replace("broker.example", &format!("127.0.0.1:{}", broker.port));
    let folder = folder_with(&[("bifrons.toml", &example.replace("username = \"bifrons\"", login))]);
    for name in ["password", "ca.pem", "client.pem", "client.key"] {
        fs::copy(broker.path(name), folder.path().join(name)).unwrap();
    }
    let server = Server::start_in(folder, &[]);
    server.await_subscriptions();
    server.await_error("sinks", "to be registered");
}

fn wrong_configurations() -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let place = listener.local_addr()?;
    let url = format!("[mqtt.a]\nurl = 'mqtt://{place}'\n");
    for (configuration, words) in [
        (format!("[mqtt]\nurl = 'mqtt://ann:{SECRET}@{place}'"), "[mqtt.default]"),
        (format!("[mqtt.a]\nurl = 'tcp://ann:{SECRET}@{place}'"), "a broker's URL is"),
        (format!("{url}password = {SECRET}"), "line 3"),
        (format!("{url}password = 987654"), "in quotes"),
        (format!("{url}password = '{SECRET}'"), "no username"),
        (format!("{url}username = 'ann'\npassword_env = '{SECRET}'"), "is not set"),
        (format!("{url}pasword = '{SECRET}'"), "unknown field `pasword`"),
        (format!("{url}version = 4"), "\"5\" or \"3.1.1\""),
        (format!("{url}ca_file = 'ca.pem'"), "write mqtts://"),
        (format!("{url}sources = [{{ stream = 's', topics = ['a/#/b'] }}]"), "whole last level"),
        (
            format!("{url}sources = [{{ stream = 's', topics = ['a'], format = 'yaml' }}]"),
            "not an input format",
        ),
        (format!("{url}sinks = [{{ query = 'q', topic = 'a/+' }}]"), "nothing can be published"),
        ("[mqtt.a]\nversion = 5".to_owned(), "no url"),
    ] {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("bifrons.toml"), &configuration)?;
        let output = command(folder.path()).args(["serve", "--port", "0", "--data", "store"]).output()?;
        let message = String::from_utf8(output.stderr)?;
        let is_discreet = !message.contains(SECRET) && !message.contains("987654");
        anyhow::ensure!(
            !output.status.success() && message.contains(words) && is_discreet,
            "{configuration}\n{message}"
        );
    }
    Ok(())
}
