//! Load that can be defended: the core of every Bifrons benchmark, and the TCP, OSPBench and Sidekiq tools.
//!
//! A run is an open loop. A [`Schedule`] fixes in advance when each event is due, a [`Pacer`] releases
//! the events, [`Payloads`] carry their scheduled time, and latency is measured from that time. So a
//! system that stalls cannot slow the load down or hide the wait. Each thread records into its own
//! [`Recorder`] of a [`Series`], and the resulting [`Measurement`]s go into a [`report::Report`].
//!
//! This crate knows nothing of the engine.
//!
//! ```
//! use bifrons_load::{Pace, Pacer, Series, Window, clock};
//!
//! let window = Window::starting_at(clock::now_ns());
//! let (latency, lag) = (Series::new(window), Series::new(window));
//! let pace = Pace { schedule: Some("10k".parse()?), count: Some(100), ..Pace::default() };
//! let mut pacer = Pacer::new(pace, window.start_ns, lag.recorder());
//! let mut recorder = latency.recorder();
//! while let Some(events) = pacer.wait(64) {
//!     for event in events {
//!         // Call the system under test here.
//!         let now_ns = clock::now_ns();
//!         recorder.record(now_ns, now_ns - pacer.time_ns(event), 1);
//!     }
//! }
//! drop(recorder);
//! assert_eq!(latency.finish(clock::now_ns()).latencies.count(), 100);
//! # Ok::<(), bifrons_load::Error>(())
//! ```

pub mod clock;
mod error;
mod histogram;
pub mod osp;
mod pacer;
mod payload;
pub mod redact;
pub mod report;
mod schedule;
pub mod search;
mod series;
pub mod sidekiq;
pub mod tcp;
pub mod text;
pub mod usage;

pub use error::{Error, Result, SocketStage};
pub use histogram::{Latencies, Statistic, Summary};
pub use pacer::{Pace, Pacer, Step, generator_fault};
pub use payload::Payloads;
pub use schedule::{Schedule, Spikes};
pub use series::{Measurement, Recorder, Second, Series, Window};

/// The result of a scoped thread. A panic there is a bug, and goes on in the caller.
fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
