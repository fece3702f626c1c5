//! `bifrons-bench tcp`, read by plain sockets and by its own client.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{thread, time::Duration};

use tempfile::TempDir;

use crate::support::{Process, bench, bench_command, eventually, free_ports, number, write};

crate::tests! {
    the_ads_query_adds_up_to_what_was_sent: "bifrons";
    config_files_and_rank_shape_the_streams;
    values_do_not_depend_on_threads_or_repeat_times;
    event_times_follow_a_rate_in_bytes;
    a_paused_reader_shows_in_the_percentiles;
    a_blocked_generator_is_valid_and_a_paused_one_is_not;
    slow_records_are_not_held_back;
    replay_keeps_times_and_spikes_on_schedule;
    failures_have_their_exit_statuses;
    the_client_reports_broken_records;
}

fn connect(port: u16) -> TcpStream {
    eventually("the generator to listen", || TcpStream::connect(("127.0.0.1", port)).ok())
}

/// Both streams, each as rows of fields.
fn read_streams(port: u16) -> [Vec<Vec<String>>; 2] {
    let read = |mut socket: TcpStream| {
        thread::spawn(move || {
            let mut text = String::new();
            socket.read_to_string(&mut text).unwrap();
            assert!(text.ends_with('\n'));
            text.lines().map(|line| line.split(',').map(String::from).collect()).collect()
        })
    };
    [connect(port), connect(port + 1)].map(read).map(|reader| reader.join().unwrap())
}

/// Each record's milliseconds since the first.
fn offsets_ms(rows: &[Vec<String>]) -> Vec<i64> {
    let times: Vec<i64> = rows.iter().map(|row| row.last().unwrap().parse().unwrap()).collect();
    times.iter().map(|time| time - times[0]).collect()
}

fn config_files_and_rank_shape_the_streams() {
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let ads = write(&folder, "ads.csv", "any header\n1,2,5,5,10,11\n");
    let checkouts = write(&folder, "checkouts.csv", "\u{feff}a;b;c;d;e;f;g;h\r\n\r\n7;7;8;8;9;9;3;4\r\n");
    let files = format!("--adConfigFile {} --checkoutConfigFile {}", ads.display(), checkouts.display());
    let mut command =
        bench_command(&format!("tcp serve --recordCount 500 --portsBegin {port} --numThreads 2 {files}"));
    let server = Process::start(command.env("OMPI_COMM_WORLD_RANK", "1"));
    let [ads, checkouts] = read_streams(port + 2);
    server.exits(0).says(&format!("Port of ads: 127.0.0.1:{}", port + 2)).says("checkouts: 500 records");

    assert_eq!((ads.len(), checkouts.len()), (500, 500));
    assert!(["1", "2"].iter().all(|id| ads.iter().any(|ad| ad[0] == *id)), "both ends are included");
    assert!(
        ads.iter()
            .all(|ad| ad.len() == 4 && ad[1] == "5" && (10.0..11.0).contains(&ad[2].parse::<f64>().unwrap()))
    );
    // On the wire `user_id` comes before `ad_id`.
    assert!(
        checkouts.iter().all(|row| row.len() == 5 && row[..3] == ["7", "9", "8"] && row[3].starts_with("3."))
    );
}

fn values_do_not_depend_on_threads_or_repeat_times() {
    let run = |threads: u32| {
        let port = free_ports();
        let server = bench(&format!(
            "tcp serve --recordCount 50000 --pool 40000 --portsBegin {port} --numThreads {threads}"
        ));
        let [ads, _] = read_streams(port);
        server.exits(0);
        assert!(offsets_ms(&ads).is_sorted());
        ads.into_iter().map(|ad| ad[..3].join(",")).collect::<Vec<_>>()
    };
    let values = run(1);
    assert!(values == run(3));
    assert!(values[40_000..] == values[..10_000]);
}

fn event_times_follow_a_rate_in_bytes() {
    let port = free_ports();
    let server =
        bench(&format!("tcp serve --duration 500ms --dataGenRate 1 --pool 5000 --portsBegin {port}"));
    for rows in read_streams(port) {
        let bytes: usize = rows.iter().map(|row| row.join(",").len()).sum();
        assert!((499_000..=501_000).contains(&bytes), "{bytes}");
        assert!((499..=500).contains(offsets_ms(&rows).last().unwrap()));
    }
    server.exits(0);
}

fn a_paused_reader_shows_in_the_percentiles() {
    let port = free_ports();
    let server = bench(&format!("tcp serve --duration 4s --rate 20k --pool 1000 --portsBegin {port}"));
    let client = bench(&format!(
        "tcp client {port} {} --connect-timeout 1m --output - --csv a/b.csv --html a/c.html",
        port + 1
    ));
    server.await_output("stderr", "sent");
    client.pause(Duration::from_secs(1));
    server.exits(0);
    let client = client.exits(0);
    client.says("Total Records: 80000").says("Total Throughput: ").says("Time Duration: ");

    for run in client.json()["runs"].as_array().unwrap() {
        let latency = &run["series"]["event_time_latency"]["latency_us"];
        assert_eq!(number(&latency["total_count"]), 80_000);
        // A quarter of the records waited, evenly from nothing to a second.
        assert!(number(&latency["p99"]) >= 900_000 && number(&latency["p90"]) >= 500_000, "{latency}");
    }
    assert_eq!(client.read("a/b.csv").lines().count(), 3);
    assert!(client.read("a/c.html").contains("By percentile"));
}

fn a_blocked_generator_is_valid_and_a_paused_one_is_not() {
    let run = |arguments: &str, disturb: &dyn Fn(&Process)| {
        let port = free_ports();
        let server = bench(&format!("tcp serve {arguments} --pool 1000 --portsBegin {port} --output -"));
        let sockets = [connect(port), connect(port + 1)];
        disturb(&server);
        let readers =
            sockets.map(|mut socket| thread::spawn(move || std::io::copy(&mut socket, &mut std::io::sink())));
        assert!(readers.into_iter().all(|reader| reader.join().unwrap().unwrap() > 0));
        server.exits(0).json()["runs"][0].clone()
    };
    // More than the sockets hold, to a reader that is 4 s late.
    let blocked = run("--duration 2s --rate 250k --max-lag 2s", &|_| thread::sleep(Duration::from_secs(4)));
    assert_eq!(blocked["valid"], true, "{blocked}");
    assert!(number(&blocked["series"]["send_delay"]["latency_us"]["p99"]) > 2_000_000, "{blocked}");

    let paused = run("--duration 4s --rate 1k --max-lag 500ms", &|server| {
        server.await_output("stderr", "sent");
        server.pause(Duration::from_secs(1));
    });
    assert_eq!((&paused["valid"], number(&paused["figures"]["records"])), (&false.into(), 4000));
}

fn slow_records_are_not_held_back() {
    let port = free_ports();
    let _server = bench(&format!("tcp serve --recordCount 2 --rate 0.001 --portsBegin {port}"));
    let [mut ads, _checkouts] = [connect(port), connect(port + 1)];
    ads.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut buffer = [0; 200];
    let length = ads.read(&mut buffer).unwrap();
    assert_eq!(buffer[..length].iter().position(|byte| *byte == b'\n'), Some(length - 1));
}

fn replay_keeps_times_and_spikes_on_schedule() {
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let ads = write(&folder, "ads.csv", "Cost,Ad ID,user_id\n1.50,1,2\n2.5,3,4\n");
    let checkouts = write(&folder, "checkouts.csv", "0,0,1,40.0,250\n0,0,0,99,260");
    let server = bench(&format!(
        "tcp replay --count 10 --portAd {port} --portCheckout {} --adSourcePath {} --checkoutSourcePath {} \
         --dataGeneratedAfterEachSleep 2 --sleepTime 50 --spikeInterval 4 --spikeMagnitude 2",
        port + 1,
        ads.display(),
        checkouts.display()
    ));
    let [ads, checkouts] = read_streams(port);
    server.exits(0).says("so they repeat");
    assert_eq!(ads[2][..3], ["1", "2", "1.50"]);
    assert_eq!(offsets_ms(&ads), [0, 0, 50, 50, 100, 100, 100, 100, 150, 150]);
    assert_eq!([checkouts[0].join(","), checkouts[9].join(",")], ["0,0,1,40.0,250", "0,0,0,99,260"]);
}

fn failures_have_their_exit_statuses() {
    let port = free_ports();
    bench(&format!("tcp serve --recordCount 0 --portsBegin {port}")).exits(1);
    bench("tcp serve --recordCount 1 --portsBegin 65535").exits(1).says("past 65535");
    bench(&format!("tcp serve --recordCount 1 --portsBegin {port} --adConfigFile absent.csv"))
        .exits(1)
        .says("absent.csv");

    let taken = TcpListener::bind(("127.0.0.1", port + 1)).unwrap();
    bench(&format!("tcp serve --recordCount 1 --portsBegin {port}")).exits(3).says("cannot bind");
    drop(taken);

    let port = free_ports();
    let server = bench(&format!("tcp serve --duration 100s --rate 1k --pool 10 --portsBegin {port}"));
    let [ads, _checkouts] = [connect(port), connect(port + 1)];
    drop(ads);
    server.exits(1).says("the stream broke off");
}

fn the_client_reports_broken_records() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = bench(&format!("tcp client {}", listener.local_addr().unwrap().port()));
    listener.accept().unwrap().0.write_all(b"1,2,3.5,1700000000123\n1,2,soon\n").unwrap();
    client
        .exits(0)
        .says("Total Bytes Read: 31B")
        .says("Total Records: 2")
        .says("1 records do not end in an event_time");
}

fn the_ads_query_adds_up_to_what_was_sent() {
    let run =
        bench("tcp run --rate 20k --duration 5s --warmup 1s --output -").exits(0).json()["runs"][0].take();
    assert_eq!(run["figures"]["records"], 200_000);
    assert!(number(&run["figures"]["windows_checked"]) > 0);
    let samples = |name| number(&run["series"][name]["latency_us"]["total_count"]);
    assert_eq!(samples("event_time_latency"), samples("processing_time_latency"));
}
