//! Series without samples are forgotten, and no sample changes its labels.

use bifrons_log::Log;
use bifrons_metrics::{Dialect, SERIES_STREAM, Selection, Sweep, Table, TextParser, Writer};

use crate::stored;

fn write(writer: &mut Writer, text: &str) {
    let mut parser = TextParser::new(Dialect::Prometheus, None);
    text.split(';').for_each(|line| parser.line(line, writer).unwrap());
    writer.commit().unwrap();
}

fn series(log: &Log) -> u64 {
    log.snapshot().stream(SERIES_STREAM).unwrap().events()
}

#[test]
fn expired_series_are_forgotten_beside_a_writer() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::open(&folder).unwrap();
    let mut writer = Writer::new(&log, "m");
    write(&mut writer, "gone 1 1; later 2 1; meanwhile 3 1; stays 4 1");
    assert!(Sweep::prepare(&log).unwrap().is_none());
    let earlier = log.snapshot();
    log.flush().unwrap();
    write(&mut writer, "stays 4 100");
    log.expire([("m", 50)]).unwrap();

    let sweep = Sweep::prepare(&log).unwrap().unwrap();
    write(&mut writer, "meanwhile 3 101; fresh 5 101");
    sweep.commit().unwrap();
    assert_eq!(series(&log), 3);
    // The writer has known `later`, whose number is now free for another series.
    write(&mut writer, "one 6 102; two 7 102");
    write(&mut writer, "later 2 103; stays 4 100");

    let expected = ["fresh 101 5", "later 103 2", "meanwhile 101 3", "one 102 6", "stays 100 4", "two 102 7"];
    assert_eq!(stored(&[&log], &[]), expected);
    assert_eq!(Selection::new(&[earlier], &["m".into()], &[]).unwrap().labels(0).to_string(), "gone");
    drop((writer, log));
    let log = Log::open(&folder).unwrap();
    assert_eq!((stored(&[&log], &[]), series(&log)), (expected.map(String::from).into(), 6));
}

#[test]
fn a_label_outlives_its_series() {
    let log = Log::scratch();
    let mut writer = Writer::new(&log, "m");
    write(&mut writer, r#"up{canary="1"} 1 1; up{canary="2"} 1 1"#);
    log.flush().unwrap();
    write(&mut writer, "up 1 100");
    log.expire([("m", 50)]).unwrap();
    Sweep::prepare(&log).unwrap().unwrap().commit().unwrap();
    assert_eq!(series(&log), 2);
    assert!(Table::of(&log.snapshot()).unwrap().schema().field_with_name("canary").is_ok());
    assert!(Sweep::prepare(&log).unwrap().is_none());
}
