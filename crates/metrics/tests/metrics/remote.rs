use bifrons_log::Log;
use bifrons_metrics::remote::decompress;
use bifrons_metrics::{Writer, metadata};

use crate::stored;

/// Contents are under 128 bytes, and so are times.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, content.len() as u8], content].concat()
}

fn label(name: &str, value: &[u8]) -> Vec<u8> {
    field(1, &[field(1, name.as_bytes()), field(2, value)].concat())
}

fn sample(time_ms: u8) -> Vec<u8> {
    field(2, &[&[0x09][..], &1.5_f64.to_le_bytes(), &[0x10, time_ms]].concat())
}

fn request() -> Vec<u8> {
    let (name, job) = (label("__name__", b"up"), label("job", b"a"));
    let series = [
        [name.clone(), job.clone(), sample(1), sample(2), field(3, b"")].concat(),
        [job.clone(), sample(2), name.clone(), sample(3)].concat(),
        [label("__name__", b"latency"), field(4, b""), field(4, b"")].concat(),
        [name, label("job", b"\xff"), sample(1)].concat(),
        [job, sample(1)].concat(),
    ];
    let said = field(3, &[vec![0x08, 2], field(2, b"up"), field(4, b"Whether it is.")].concat());
    [series.map(|series| field(1, &series)).concat(), said].concat()
}

#[test]
fn what_cannot_be_stored_is_counted_and_a_retry_adds_nothing() {
    let log = Log::scratch();
    let mut writer = Writer::new(&log, "m");
    for repeated in [1, 4] {
        let left_out = writer.add_write_request(&request()).unwrap();
        assert_eq!((left_out.native_histograms, left_out.invalid), (2, 2));
        assert_eq!(left_out.first.unwrap(), "latency: native histograms are not supported");
        assert_eq!(writer.commit().unwrap().repeated, repeated);
        assert_eq!(stored(&[&log], &[]), [1, 2, 3].map(|time_ms| format!(r#"up{{job="a"}} {time_ms} 1.5"#)));
        assert_eq!(log.snapshot().stream("bifrons:metadata").unwrap().events(), 1);
    }
    assert_eq!(metadata(&log.snapshot()).unwrap().first().unwrap().kind, "gauge");
}

#[test]
fn a_malformed_message_adds_nothing() {
    let (log, mut rng, request) = (Log::scratch(), fastrand::Rng::with_seed(1), request());
    let (mut writer, mut refused) = (Writer::new(&log, "m"), 0);
    for _ in 0..5_000 {
        let mut changed = request[..rng.usize(1..=request.len())].to_vec();
        let place = rng.usize(..changed.len());
        changed[place] = rng.u8(..);
        if writer.add_write_request(&changed).is_err() {
            assert_eq!(writer.pending(), 0);
            refused += 1;
        }
        writer.admit(None).unwrap();
    }
    assert!(refused > 0);
    // The second version of the protocol has its symbols in field 4.
    writer.add_write_request(&field(4, b"up")).unwrap_err();
    assert!(
        decompress(&[0xff, 0xff, 0xff, 0x7f], 1 << 20).unwrap_err().to_string().contains("limit of 1 MiB")
    );
}
