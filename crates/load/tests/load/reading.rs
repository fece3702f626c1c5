//! Config files, replay files, streams cut anywhere, and other programs' jobs.

use std::{io::Read, time::Duration};

use bifrons_load::sidekiq::job_time_ns;
use bifrons_load::tcp::{self, Ranges, Stream};
use bifrons_load::{Result, clock};

fn with_file<T>(content: &str, read: impl Fn(&std::path::Path) -> Result<T>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    read(file.path()).map_err(|error| error.to_string())
}

fn config(content: &str) -> Result<Ranges, String> {
    with_file(content, |path| Ranges::read(Stream::Ads, path))
}

fn records(content: &str) -> Result<String, String> {
    let payloads = with_file(content, |path| tcp::read_records(Stream::Ads, path, u64::MAX, false))?;
    Ok(String::from_utf8(payloads.bytes(0..payloads.len()).to_vec()).unwrap())
}

#[test]
fn config_files_are_read_as_people_save_them() {
    for content in [
        "header\n1,1000,0,100,10,100",
        "1, 1E+03, 0, 100, 10, 100,\n,,,\n",
        "\u{feff}a\tb\r\n\r\n\"1\"\t1000\t0\t100\t10.0\t100\r\n",
    ] {
        assert_eq!(config(content), Ok(Ranges::default_for(Stream::Ads)), "{content}");
    }
}

#[test]
fn bad_config_files_name_the_cause() {
    let swapped = "user_id_range_first,user_id_range_second,ad_id_range_first,ad_id_range_second,cost_range_first,cost_range_second";
    for (content, cause) in [
        ("header\n", "no row of 6 numbers"),
        ("header\r\n\r\n1,2,3\r\n", "line 3: found 3 fields"),
        ("header\n1,2,9,3,5,6", "line 2: the minimum of user_id, 9, is above"),
        ("header\n1;1.000;0;1;0;1", "`1.000`"),
        ("1,2,3,4,5,6\n1,2,3,4,5,6", "line 2: a config file has one row"),
        (swapped, "read by position"),
    ] {
        assert!(
            config(content).is_err_and(|error| error.contains(cause)),
            "{content}: {:?}",
            config(content)
        );
    }
}

#[test]
fn replay_files_are_read_as_people_save_them() {
    for content in [
        "1,2,3.50,100\n4,5,6,200",
        "\u{feff}Event Time;AD_ID;user_id;cost;note\r\n100;1;2; 3.50;first\r\n;;;\r\n200;4;5;\"6\"\r\n",
    ] {
        assert_eq!(records(content).unwrap(), "1,2,3.50,100\n4,5,6,200\n");
    }
}

#[test]
fn bad_replay_files_name_the_cause() {
    for (content, cause) in [
        ("ad_id,user_id,cost\n", "no records"),
        ("1,2,3,100\n1,2,3\n", "line 2: found 3 fields"),
        ("1;2;3,5;100", "cost is `3,5`"),
        ("1,2,NaN,100", "cost is `NaN`"),
        ("1,2,3,1.7E+12", "event_time is `1.7E+12`"),
        ("ad_id,user_id,price\n1,2,3", "has no cost"),
        ("ad_id,user_id,cost,when\n1,2,3,4", "`when` is unknown"),
    ] {
        assert!(
            records(content).is_err_and(|error| error.contains(cause)),
            "{content}: {:?}",
            records(content)
        );
    }
}

/// Gives at most a few bytes to each read.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut buffer[..self.1])
    }
}

#[test]
fn the_client_counts_the_same_wherever_reads_end() {
    let time_ms = clock::now_ns() / clock::MILLISECOND_NS - 3_600_000;
    let text = format!(
        "1,{time_ms}\n22,{time_ms}\n\nno time\n3,{}\r\n4,{}\n5,",
        time_ms - 3_600_000,
        time_ms + 7_200_000
    );
    for size in 1..text.len() {
        let received = tcp::receive(Trickle(text.as_bytes(), size), Duration::ZERO).unwrap();
        let summary = received.latency.latencies.summary();
        assert_eq!((received.records, received.bytes, received.truncated), (6, text.len() as u64, true));
        assert_eq!((summary.total_count, summary.negative_count, received.latency.errors), (4, 1, 2));
        assert_eq!([summary.p50, summary.max].map(|latency_us| latency_us / 3_600_000_000), [1, 2]);
    }
}

#[test]
fn enqueued_at_is_read_in_every_type_that_sidekiq_has_used() {
    let start_ns = 1_760_000_002_250_000_000;
    for time in ["1760000000.25", "1760000000250", "\"1760000000.25\""] {
        let job = format!(r#"{{"class":"Mailer","args":[1,2,3,4],"enqueued_at":{time}}}"#);
        assert_eq!(start_ns - job_time_ns(job.as_bytes()).unwrap(), 2 * clock::SECOND_NS, "{time}");
    }
    for job in
        ["", "[]", "{}", r#"{"enqueued_at":null}"#, r#"{"enqueued_at":"soon"}"#, r#"{"enqueued_at":1e300}"#]
    {
        assert_eq!(job_time_ns(job.as_bytes()), None, "{job}");
    }
}
