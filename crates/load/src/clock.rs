//! One clock for stamps and measurements: Unix time in nanoseconds that never steps.
//!
//! It reads the wall clock once and follows the monotonic clock from there, so its readings compare
//! with another process's, and setting the system's time during a run distorts nothing.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds in a second.
pub const SECOND_NS: i64 = 1_000_000_000;
/// Nanoseconds in a millisecond.
pub const MILLISECOND_NS: i64 = 1_000_000;

/// The present, in nanoseconds since the Unix epoch.
pub fn now_ns() -> i64 {
    static ANCHOR: LazyLock<(i64, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanoseconds), Instant::now()));
    ANCHOR.0 + nanoseconds(ANCHOR.1.elapsed())
}

/// The processor time that the calling thread has used.
pub fn thread_cpu_ns() -> i64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::try_from(time).map_or(0, nanoseconds)
}

/// A duration in nanoseconds, saturating at 292 years.
pub fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Nanoseconds as seconds.
pub fn seconds(span_ns: i64) -> f64 {
    span_ns as f64 / SECOND_NS as f64
}

/// How long it is until `time_ns`; zero if that has passed.
pub fn until(time_ns: i64) -> Duration {
    Duration::from_nanos(time_ns.saturating_sub(now_ns()).try_into().unwrap_or(0))
}
