//! Stores in a bucket, on a real S3 server. A machine is a local folder, and a copy of one is what a crash leaves.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bifrons_log::{BucketOptions, Commit, Error, LoadOptions, Log, Options};
use tempfile::TempDir;

use crate::s3::{Fault, S3, with_s3};
use crate::support::*;

macro_rules! s3_trials {
    ($($test:ident),* $(,)?) => { vec![$(with_s3(concat!(module_path!(), "::", stringify!($test)), $test)),*] };
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    s3_trials![
        another_machine_goes_on_after_a_close,
        commits_reach_the_bucket_unasked,
        a_second_writer_is_refused_until_it_takes_over,
        a_crash_loses_nothing_while_the_local_folder_lasts,
        a_stale_log_is_neither_replayed_nor_dropped,
        of_writers_that_start_at_once_one_wins,
        an_outage_refuses_writes_at_last_and_loses_none,
        a_lost_reply_or_a_conflict_is_no_takeover,
        a_request_that_stalls_is_made_again,
        a_reader_keeps_its_segments_beyond_the_grace_period,
        the_cache_is_used_bounded_and_not_trusted,
        a_long_history_leaves_the_manifest_small,
        damage_is_named,
        what_cannot_be_a_store_is_refused,
    ]
}

const NEVER: Duration = Duration::from_secs(3600);

struct Machine<'a> {
    s3: &'a S3,
    folder: TempDir,
    options: Options,
}

impl<'a> Machine<'a> {
    /// One that flushes and publishes only when it is told to.
    fn new(s3: &'a S3) -> Self {
        let (folder, settings) = (folder(), s3.env().into_iter().collect());
        let local = Some(folder.path().into());
        let bucket = BucketOptions { folder: local, publish_interval: NEVER, settings, ..Default::default() };
        Self { s3, folder, options: Options { bucket, segment_rows: 100, ..Options::default() } }
    }

    fn with(mut self, change: impl FnOnce(&mut BucketOptions)) -> Self {
        change(&mut self.options.bucket);
        self
    }

    fn taking_over(self) -> Self {
        self.with(|bucket| bucket.take_over = true)
    }

    fn open(&self) -> Result<Log, Error> {
        Log::open_with(self.s3.url("store"), self.options.clone())
    }

    fn read(&self) -> Log {
        Log::open_read_only_with(self.s3.url("store"), &self.options.bucket).unwrap()
    }

    /// This machine, had its idle writer been killed now.
    fn crashed(&self) -> Self {
        let copy = Self::new(self.s3);
        let stores = self.folder.path().join("stores");
        assert!(Command::new("cp").arg("-r").arg(stores).arg(copy.folder.path()).status().unwrap().success());
        copy
    }

    /// A writer that has published the events up to 10, and acknowledged those up to 20.
    fn half_published(&self) -> Log {
        let log = self.open().unwrap();
        append(&log, "s", &events(0..10));
        log.flush().unwrap();
        append(&log, "s", &events(10..20));
        log
    }

    fn pieces(&self) -> Vec<PathBuf> {
        let is_piece = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "piece");
        files(&self.folder, "pieces").into_iter().filter(is_piece).collect()
    }
}

fn read_all(log: &Log) -> Result<usize, Error> {
    log.snapshot().stream("s").unwrap().rows_from(0).map(|rows| Ok(rows?.num_rows())).sum()
}

fn another_machine_goes_on_after_a_close(s3: &S3) {
    let first = Machine::new(s3);
    let log = first.open().unwrap();
    load(&log, "s", &events(0..250), LoadOptions::default());
    log.append(commit("s", &events(250..260)).put("key", "value").receipt("s", "once")).wait().unwrap();
    log.close().unwrap();

    let second = Machine::new(s3);
    let log = second.open().unwrap();
    assert_eq!(log.snapshot().record("key"), Some(&b"value"[..]));
    assert!(log.append(commit("s", &events(0..1)).receipt("s", "once")).wait().unwrap().repeated);
    append(&log, "s", &events(260..270));
    log.close().unwrap();
    assert_eq!(stored(&first.open().unwrap(), "s"), events(0..270));
}

fn commits_reach_the_bucket_unasked(s3: &S3) {
    let machine = Machine::new(s3).with(|bucket| bucket.publish_interval = Duration::from_millis(200));
    let (log, reader) = (machine.open().unwrap(), Machine::new(s3));
    (0..5).for_each(|number| append(&log, "s", &events(number..number + 1)));
    eventually("a reader saw all", || {
        reader.read().snapshot().stream("s").is_some_and(|it| it.events() == 5)
    });
    eventually("the writer knew it", || log.health().unflushed_bytes == 0);
    assert_eq!(s3.keys("store/segments"), [""; 0], "a few events make no segment");
    s3.take_requests();
    log.publish().unwrap();
    assert!(!s3.take_requests().iter().any(|request| request.starts_with("PUT")));
}

fn a_second_writer_is_refused_until_it_takes_over(s3: &S3) {
    let first = Machine::new(s3);
    let old = first.half_published();
    assert!(matches!(first.open(), Err(Error::Locked(_))));
    let refusal = Machine::new(s3).open().unwrap_err();
    assert!(
        matches!(&refusal, Error::Held { holder, .. } if holder.contains(&std::process::id().to_string()))
    );

    let second =
        Machine::new(s3).taking_over().with(|bucket| bucket.publish_interval = Duration::from_millis(50));
    let new = second.open().unwrap();
    assert_eq!(stored(&new, "s"), events(0..10));
    load(&new, "s", &events(100..400), LoadOptions::default());
    new.publish().unwrap();
    // The old writer uploads a segment before it finds out.
    assert!(matches!(old.flush(), Err(Error::Fenced(_))));
    assert!(matches!(old.append(Commit::new().delete_stream("s")).wait(), Err(Error::Fenced(_))));
    assert!(matches!(old.close(), Err(Error::Fenced(_))));
    assert_eq!(stored(&Machine::new(s3).read(), "s"), [events(0..10), events(100..400)].concat());

    // An idle writer finds out too.
    let third = Machine::new(s3).taking_over();
    let _newest = third.open().unwrap();
    eventually("it was fenced", || futures::FutureExt::now_or_never(new.fenced()).is_some());
}

fn a_crash_loses_nothing_while_the_local_folder_lasts(s3: &S3) {
    let machine = Machine::new(s3);
    let _killed = machine.half_published();
    let restarted = machine.crashed();
    // Nor does a start that fails halfway, when its manifest has been written.
    let mut is_down = false;
    s3.interfere(move |request| match request.starts_with("PUT") && request.ends_with("manifest") {
        _ if is_down => Fault::Refuse(403),
        false => Fault::None,
        true => {
            is_down = true;
            Fault::Misreport(403)
        }
    });
    assert!(matches!(restarted.open(), Err(Error::Bucket { .. })));
    s3.behave();
    restarted.open().unwrap().close().unwrap();
    assert_eq!(stored(&Machine::new(s3).read(), "s"), events(0..20));
}

fn a_stale_log_is_neither_replayed_nor_dropped(s3: &S3) {
    let machine = Machine::new(s3);
    let _killed = machine.half_published();
    let (stale, mut member) = (machine.crashed(), machine.crashed().taking_over());
    append(&Machine::new(s3).taking_over().open().unwrap(), "s", &events(50..55));

    assert!(matches!(stale.open(), Err(Error::Diverged { .. })));
    let stale = stale.taking_over();
    assert_eq!(stored(&stale.open().unwrap(), "s"), [events(0..10), events(50..55)].concat());
    let is_aside = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("set-aside");
    let aside =
        |machine: &Machine| files(&files(&machine.folder, "stores")[0], "").into_iter().find(is_aside);
    assert_eq!(stored(&Log::open_read_only(aside(&stale).unwrap()).unwrap(), "s"), events(10..20));

    member.options.bucket.is_reproducible = true;
    assert_eq!(stored(&member.open().unwrap(), "s"), [events(0..10), events(50..55)].concat());
    assert_eq!(aside(&member), None);
}

fn of_writers_that_start_at_once_one_wins(s3: &S3) {
    // The first round creates the store, and the second finds it closed.
    for _ in 0..2 {
        let machines = [(); 4].map(|()| Machine::new(s3));
        let opened = std::thread::scope(|scope| {
            machines.each_ref().map(|it| scope.spawn(|| it.open())).map(|thread| thread.join().unwrap())
        });
        assert_eq!(opened.iter().filter(|it| it.is_ok()).count(), 1, "{opened:?}");
        assert_eq!(opened.iter().filter(|it| matches!(it, Err(Error::Held { .. }))).count(), 3, "{opened:?}");
    }
}

fn an_outage_refuses_writes_at_last_and_loses_none(s3: &S3) {
    let mut machine = Machine::new(s3);
    machine.options.flush_bytes = 32 << 10;
    let log = machine.open().unwrap();
    s3.interfere(|_| Fault::HangUp);
    let refused = (0..100).find_map(|n| Some((n, log.append(commit("s", &events(n..n + 1))).wait().err()?)));
    let Some((acknowledged @ 1.., Error::Bucket { .. })) = refused else { panic!("{refused:?}") };
    assert!(log.health().is_backlogged);

    s3.behave();
    eventually("it recovered", || log.health().unflushed_bytes == 0);
    assert_eq!(stored(&Machine::new(s3).read(), "s"), events(0..acknowledged));
    append(&log, "s", &events(0..1));
}

fn a_lost_reply_or_a_conflict_is_no_takeover(s3: &S3) {
    let faults = [Fault::Misreport(500), Fault::Refuse(409), Fault::Misreport(403), Fault::Refuse(503)];
    let once = |fault| {
        let mut fault = Some(fault);
        s3.interfere(move |request| {
            fault
                .take_if(|_| request.starts_with("PUT") && request.ends_with("manifest"))
                .unwrap_or(Fault::None)
        });
    };
    let machine = Machine::new(s3);
    once(Fault::Refuse(409));
    let log = machine.open().unwrap();
    log.flush().unwrap();
    for (number, fault) in (0..).zip(faults) {
        once(fault);
        append(&log, "s", &events(number..number + 1));
        // The client repeats all but a 403. The next manifest then finds the one that seemed to fail.
        assert_eq!(log.flush().is_ok(), fault != Fault::Misreport(403));
        log.publish().unwrap();
        assert_eq!(stored(&Machine::new(s3).read(), "s"), events(0..number + 1));
    }
}

fn a_request_that_stalls_is_made_again(s3: &S3) {
    load(&Machine::new(s3).open().unwrap(), "s", &events(0..20), LoadOptions::default());
    // That is longer than a server which refuses is waited for.
    let settings = s3.env().into_iter().chain([("AWS_TIMEOUT", "12s".into())]).collect();
    let reader = Machine::new(s3).with(|bucket| bucket.settings = settings);
    let mut stall = Some(Fault::Stall);
    s3.interfere(move |_| stall.take().unwrap_or(Fault::None));
    assert_eq!(stored(&reader.read(), "s"), events(0..20));
}

fn a_reader_keeps_its_segments_beyond_the_grace_period(s3: &S3) {
    let grace = Duration::from_secs(10);
    let [writer, reader] = [(); 2].map(|()| Machine::new(s3).with(|bucket| bucket.grace = grace));
    let log = writer.open().unwrap();
    load(&log, "s", &events(0..250), LoadOptions::default());
    log.publish().unwrap();
    let (reading, kept) = (reader.read(), s3.keys("store/segments"));
    eventually("the reader had a lease", || !s3.keys("store/readers").is_empty());
    load(&log, "s", &events(0..1), LoadOptions { replace: true, ..LoadOptions::default() });
    log.close().unwrap();
    drop(log);

    // The next writer goes on with the removal, and is seen to look at the leases twice.
    let _log = writer.open().unwrap();
    for _ in 0..2 {
        s3.take_requests();
        eventually("it swept", || {
            s3.take_requests().iter().any(|it| it.starts_with("GET") && it.contains("readers"))
        });
    }
    assert_eq!(stored(&reading, "s"), events(0..250));
    drop(reading);
    eventually("the old segments went", || s3.keys("store/segments").iter().all(|key| !kept.contains(key)));
    assert_eq!(stored(&Machine::new(s3).read(), "s"), events(0..1));
}

fn the_cache_is_used_bounded_and_not_trusted(s3: &S3) {
    let (writer, reader) = (Machine::new(s3), Machine::new(s3));
    load(&writer.open().unwrap(), "s", &events(0..3000), LoadOptions::default());
    let fetches = |machine: &Machine| {
        s3.take_requests();
        assert_eq!(stored(&machine.read(), "s"), events(0..3000));
        s3.take_requests().iter().filter(|request| request.ends_with(".parquet")).count()
    };
    assert_eq!(fetches(&writer), 0);
    assert!(fetches(&reader) >= 30);
    assert_eq!(fetches(&reader), 0);
    for piece in reader.pieces() {
        fs::write(&piece, vec![7; fs::read(&piece).unwrap().len()]).unwrap();
    }
    assert!(fetches(&reader) >= 30);

    let small = Machine::new(s3).with(|bucket| bucket.cache_bytes = 40_000);
    fetches(&small);
    let bytes: u64 = small.pieces().iter().filter_map(|piece| Some(piece.metadata().ok()?.len())).sum();
    assert!((1..=40_000).contains(&bytes), "{bytes}");
    // No cache, and one that cannot be written.
    fetches(&Machine::new(s3).with(|bucket| bucket.cache_bytes = 0));
    let blocked = Machine::new(s3);
    fs::write(blocked.folder.path().join("pieces"), "").unwrap();
    fetches(&blocked);
}

fn a_long_history_leaves_the_manifest_small(s3: &S3) {
    let writer = || {
        let mut machine = Machine::new(s3).with(|bucket| bucket.grace = Duration::ZERO);
        machine.options.segment_rows = 1;
        machine
    };
    // How many pages and other segments the manifest names, once the bucket has no more objects than it needs.
    let named = |segments: usize| {
        let manifest = String::from_utf8_lossy(&s3.get("store/manifest")).into_owned();
        let [pages, others] = ["\"page\":", "\"file\":"].map(|key| manifest.matches(key).count());
        eventually("only what is named", || s3.keys("store/segments/").len() == segments + pages);
        (pages, others)
    };
    let (first, all) = (writer(), events(0..520));
    let log = first.open().unwrap();
    load(&log, "s", &all, LoadOptions::default());
    log.close().unwrap();
    assert_eq!(named(520), (1, 264));

    // The next writer keeps the page, until retention takes some of its segments.
    let second = writer();
    let log = second.open().unwrap();
    assert_eq!(named(520), (1, 264));
    log.expire([("s", 5)]).unwrap();
    assert_eq!(named(515), (1, 259));
    assert_eq!(stored(&Machine::new(s3).read(), "s"), all[5..]);
}

fn damage_is_named(s3: &S3) {
    let writer = Machine::new(s3);
    load(&writer.open().unwrap(), "s", &events(0..20), LoadOptions::default());
    let key = s3.keys("store/segments").remove(0);
    let (bytes, url) = (s3.get(&key), s3.url(&key));
    let mut flipped = bytes.clone();
    flipped[10] ^= 1;
    for damaged in [Some(&flipped[..]), Some(&bytes[..10]), Some(&bytes[..bytes.len() - 1]), None] {
        damaged.map_or_else(|| s3.delete(&key), |damaged| s3.put(&key, damaged));
        // The writer's cache has the sound segment, which must not hide this.
        let verified = writer.read().snapshot().verify().unwrap();
        for error in [read_all(&Machine::new(s3).read()).unwrap_err(), verified.damaged[0].error.clone()] {
            assert!(matches!(&error, Error::Damaged { path, .. } if path == Path::new(&url)), "{error}");
        }
    }
    s3.put(&key, &bytes);
    assert!(writer.read().snapshot().verify().unwrap().damaged.is_empty());

    s3.delete("store/manifest");
    assert!(matches!(writer.open(), Err(Error::Damaged { .. })));
    assert_eq!(s3.keys("store/segments"), [key]);
}

fn what_cannot_be_a_store_is_refused(s3: &S3) {
    let machine = Machine::new(s3);
    let open = |location: &str| Log::open_with(location, machine.options.clone()).unwrap_err();
    s3.put("photos/cat.jpg", b"cat");
    assert!(matches!(open(&s3.url("photos")), Error::NotAStore(_)));
    assert_eq!(s3.keys("photos"), ["photos/cat.jpg"]);
    assert!(matches!(
        Log::open_read_only_with(s3.url("store"), &machine.options.bucket),
        Err(Error::Missing(_))
    ));
    assert!(open("s3://absent/store").to_string().contains("NoSuchBucket"));
    for location in ["s3://", "s3://a b/c", "s3://history/a/../b", "s3://history/a//b", "gs://history/store"]
    {
        assert!(matches!(open(location), Error::Invalid(_)), "{location}");
    }

    // A server that ignores both conditions, and one that ignores only If-Match.
    for honoured in [0, 2] {
        let mut writes = 0;
        s3.delete("store/probe");
        s3.interfere(move |request| {
            writes += usize::from(request.starts_with("PUT"));
            if request.starts_with("PUT") && writes > honoured { Fault::Misreport(200) } else { Fault::None }
        });
        assert!(matches!(machine.open(), Err(Error::Unconditional(_))));
        assert_eq!(s3.keys("store/manifest"), [""; 0]);
    }
}
