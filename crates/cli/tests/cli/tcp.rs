//! The TCP line source.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::kafka_cluster::{counted, serve_pipeline};
use crate::mqtt_broker::{folder_with, numbered, serve};
use crate::server::{PATIENCE, Server, eventually};
use crate::sql::bifrons;

crate::server::tests! {
    a_client_joins_broken_lines_and_reconnects,
    a_port_takes_many_clients_on_loopback,
    each_connection_has_its_own_header,
    no_line_is_stored_after_a_refused_header,
    what_is_no_line_is_refused,
    a_backtest_reads_until_the_connection_closes,
}

const ADS: &str = "CREATE STREAM ads (ad_id INT, cost DOUBLE, event_time TIMESTAMP)
    WITH (source = 'tcp://ADDRESS', format = 'csv', time_unit = 'ms');";

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let pipeline = ADS.replace("ADDRESS", &listener.local_addr().unwrap().to_string());
    (listener, pipeline)
}

fn accept(listener: &TcpListener) -> TcpStream {
    eventually("the source to connect", || listener.accept().ok()).0
}

/// A server that listens for the stream `s` in this format.
fn listening(format: &str) -> (Server, impl Fn() -> TcpStream + use<>) {
    let server = serve(&format!("[sources.s]\nsource = 'tcp://:0'\nlisten = true\nformat = '{format}'"));
    let url = server.connectors("sources")[0]["broker"].as_str().unwrap().to_owned();
    let port: u16 = url.strip_prefix("tcp://127.0.0.1:").unwrap().parse().unwrap();
    (server, move || TcpStream::connect(("127.0.0.1", port)).unwrap())
}

fn a_client_joins_broken_lines_and_reconnects() {
    let (listener, pipeline) = listen();
    let server = serve_pipeline(&pipeline);
    let mut connection = accept(&listener);
    connection.write_all(b"1,10.5,100\r\n\nx,1,2\n2,2").unwrap();
    server.await_events("ads", 1);
    connection.write_all(b"0.25,200\n3,1,300").unwrap();
    drop(connection);
    accept(&listener).write_all(b"4,0,400\n").unwrap();
    server.await_events("ads", 4);
    let expected = json!([[1, 10.5], [2, 20.25], [3, 1.0], [4, 0.0]]);
    assert_eq!(server.cells("SELECT ad_id, cost FROM ads ORDER BY event_time"), expected);
    assert_eq!(server.await_rejects(1)[0].1.as_deref(), Some("x,1,2"));
}

fn a_port_takes_many_clients_on_loopback() {
    let (server, connect) = listening("json");
    std::thread::scope(|scope| {
        for client in 0..8 {
            let lines: String =
                counted(client * 5000..(client + 1) * 5000).map(|row| format!("{row}\n")).collect();
            let mut connection = connect();
            scope.spawn(move || {
                lines.as_bytes().chunks(999).for_each(|chunk| connection.write_all(chunk).unwrap())
            });
        }
    });
    server.await_counted("s", 40_000);

    let (server, connect) = listening("events");
    connect().write_all(format!("{}oops\n{}", numbered(0..2), numbered(2..3)).as_bytes()).unwrap();
    server.await_events("s", 3);
    assert_eq!(server.await_rejects(1)[0].1.as_deref(), Some("oops"));
}

fn each_connection_has_its_own_header() {
    let (server, connect) = listening("csv");
    connect().write_all(b"n,room\n0,hall\n").unwrap();
    server.await_events("s", 1);
    connect().write_all("\u{FEFF}room;n\r\nattic;1\r\n".as_bytes()).unwrap();
    server.await_events("s", 2);
    assert_eq!(server.cells("SELECT n, room FROM s ORDER BY n"), json!([[0, "hall"], [1, "attic"]]));
}

fn no_line_is_stored_after_a_refused_header() {
    let (listener, pipeline) = listen();
    let server = serve_pipeline(&pipeline);
    accept(&listener).write_all(b"price,ad_id,event_time\n5,1,100\n").unwrap();
    accept(&listener).write_all(b"cost,ad_id,event_time\n6,2,200\n").unwrap();
    server.await_events("ads", 1);
    assert_eq!(server.cells("SELECT ad_id, cost FROM ads"), json!([[2, 6.0]]));
    assert!(server.await_rejects(2).iter().all(|(reason, _)| reason.contains("cost is not among")));
}

fn what_is_no_line_is_refused() {
    let (server, connect) = listening("json");
    let endless = [&b"{\"n\": 0}\n"[..], &vec![b'x'; 24 << 20]].concat();
    for text in [&b"POST / HTTP/1.1\r\nContent-Type: text/plain\r\n\r\n{\"n\": 9}\n"[..], &endless] {
        let mut connection = connect();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        // The server hangs up, which may fail either call.
        drop((connection.write_all(text), connection.read(&mut [0])));
    }
    assert!(server.await_rejects(1)[0].0.contains("a line is longer than"));
    connect().write_all(b"{\"n\": 1}").unwrap();
    server.await_counted("s", 2);
}

fn a_backtest_reads_until_the_connection_closes() {
    let (listener, pipeline) = listen();
    let folder = folder_with(&[("p.sql", &format!("{pipeline} SELECT sum(cost) AS cost FROM ads"))]);
    std::thread::spawn(move || accept(&listener).write_all(b"1,10,100\n1,15.5,300\n"));
    assert_eq!(bifrons(folder.path(), "run p.sql --to 2100-01-01T00:00:00Z -f csv", &[]), "cost\n25.5\n");
}
