//! Schedules, the pacer and payloads.

use std::time::Duration;

use bifrons_load::clock::{MILLISECOND_NS, SECOND_NS};
use bifrons_load::{Measurement, Pace, Pacer, Payloads, Schedule, Series, Step, Window, generator_fault};

fn per_second(schedule: &str, seconds: i64) -> Vec<u64> {
    let schedule: Schedule = schedule.parse().unwrap();
    assert_eq!(schedule.to_string().parse::<Schedule>().unwrap(), schedule);
    let count =
        |second| schedule.count_before((second + 1) * SECOND_NS) - schedule.count_before(second * SECOND_NS);
    (0..seconds).map(count).collect()
}

#[test]
fn each_shape_has_its_counts() {
    assert_eq!(per_second("1.5k", 2), [1500, 1500]);
    assert_eq!(per_second("0.5", 4), [1, 0, 1, 0]);
    assert_eq!(per_second("ramp:from=0,to=400,over=4s", 6), [50, 150, 250, 350, 400, 400]);
    assert_eq!(per_second("ramp:from=400,to=0,over=2s", 3), [300, 100, 0]);
    assert_eq!(per_second("burst:base=10,peak=1M,at=2s,for=1s", 5), [10, 10, 1_000_000, 10, 10]);
    assert_eq!(per_second("burst:base=0,peak=7,at=1s,for=1s", 3), [0, 7, 0]);
    assert_eq!(per_second("Periodic:base=0, peak=90, every=3s, for=1s", 7), [0, 0, 90, 0, 0, 90, 0]);
}

#[test]
fn a_schedule_does_not_drift() {
    let week_ns = 7 * 24 * 3600 * SECOND_NS;
    assert_eq!("3M".parse::<Schedule>().unwrap().count_before(week_ns), 3_000_000 * 7 * 24 * 3600);
}

#[test]
fn offsets_never_go_backwards() {
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..300 {
        let [low, high, short, long] = [0..50, 1..900, 1..300, 300..900].map(|range| random.u32(range));
        for text in [
            format!("ramp:from={low},to={high},over={long}ms"),
            format!("ramp:from={high},to={low},over={long}ms"),
            format!("burst:base={low},peak={high},at={long}ms,for={short}ms"),
            format!("periodic:base={low},peak={high},every={long}ms,for={short}ms"),
        ] {
            let schedule: Schedule = text.parse().unwrap();
            assert!((0..500).map(|index| schedule.offset_ns(index)).is_sorted(), "{text}");
        }
    }
}

#[test]
fn bad_rates_are_refused() {
    for text in [
        "",
        "0",
        "-0",
        "-5",
        "NaN",
        "inf",
        "5m",
        "wave:a=1",
        "ramp:from=1,from=2",
        "burst:base=0,peak=0,at=1s,for=1s",
    ] {
        assert!(text.parse::<Schedule>().is_err(), "{text}");
    }
}

/// Sends 10 s at 1,000 a second on a simulated clock. `cost` gives a batch's own work and its wait for the reader.
fn simulate(schedule: Option<&str>, cost: impl Fn(u64) -> (i64, i64)) -> (Measurement, Vec<i64>) {
    let lag = Series::new(Window::starting_at(0));
    let pace =
        Pace { schedule: schedule.map(|text| text.parse().unwrap()), count: Some(10_000), ..Pace::default() };
    let (mut pacer, mut now_ns, mut times) = (Pacer::new(pace, 0, lag.recorder()), 0, Vec::new());
    loop {
        match pacer.poll(now_ns, 1) {
            Step::Wait(time_ns) => now_ns = time_ns,
            Step::Send(events) => {
                times.push(pacer.time_ns(events.start));
                let (own_ns, blocked_ns) = cost(events.start);
                now_ns += own_ns + blocked_ns;
                pacer.excuse(blocked_ns);
            }
            Step::Done => break,
        }
    }
    drop(pacer);
    (lag.finish(now_ns), times)
}

#[test]
fn lag_is_only_what_the_generator_caused() {
    let stall = |index| if index == 5000 { SECOND_NS } else { 0 };
    let is_invalid = |cost: &dyn Fn(u64) -> (i64, i64)| {
        let (lag, times) = simulate(Some("1k"), cost);
        assert!(
            times.iter().copied().eq((0..10_000).map(|index| index * MILLISECOND_NS)),
            "times never move"
        );
        generator_fault(&lag, Duration::from_millis(10)).is_some()
    };
    assert!(!is_invalid(&|index| (100_000, stall(index))), "the reader stalls");
    assert!(!is_invalid(&|_| (100_000, 5 * MILLISECOND_NS)), "the reader is slow");
    assert!(is_invalid(&|index| (100_000 + stall(index), 0)), "the generator stalls");
    assert!(is_invalid(&|_| (1_010_000, 0)), "the generator is 1% too slow");
    assert!(is_invalid(&|index| (1_010_000, stall(index))), "a stalled reader does not excuse that");
}

#[test]
fn unthrottled_stamps_do_not_wait_for_the_reader() {
    assert_eq!(simulate(None, |_| (1000, SECOND_NS)).1, simulate(None, |_| (1000, 0)).1);
}

#[test]
fn payloads_carry_their_scheduled_millisecond() {
    let mut payloads = Payloads::default();
    payloads.push(b"a", b";");
    payloads.push_verbatim(b"b;");
    payloads.push(b"c", b";");
    payloads.push(b"d", b";");
    let (start_ns, lag) = (1_700_000_000 * SECOND_NS, Series::new(Window::starting_at(0)));
    let pacer = Pacer::new(
        Pace { schedule: Some("1500".parse().unwrap()), ..Pace::default() },
        start_ns,
        lag.recorder(),
    );
    pacer.milliseconds(4..8).for_each(|(events, time_ms)| payloads.stamp(events, time_ms));
    assert_eq!(payloads.bytes(4..8), b"a1700000000002;b;c1700000000004;d1700000000004;");
    assert_eq!(payloads.remaining_in_cycle(5), 3);
}
