//! Progress bars on standard error. They show only on a terminal, and only once work has taken a while.

use std::io::IsTerminal;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const QUIET_START: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);

/// A bar that is cleared when this is dropped.
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    /// Follows the bytes read, out of a total if that is known.
    pub fn of_bytes(label: String, total: Option<u64>, read: impl Fn() -> u64 + Send + 'static) -> Self {
        let template = match total {
            Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left",
            None => "{msg} {spinner} {bytes}",
        };
        Self::show(label, template, total, read)
    }

    /// Follows a share from 0 to 1.
    pub fn of_share(label: String, done: impl Fn() -> f64 + Send + 'static) -> Self {
        const STEPS: u64 = 10_000;
        Self::show(label, "{msg} {wide_bar} {percent}% after {elapsed}", Some(STEPS), move || {
            (done() * STEPS as f64) as u64
        })
    }

    fn show(
        label: String,
        template: &'static str,
        total: Option<u64>,
        position: impl Fn() -> u64 + Send + 'static,
    ) -> Self {
        if !std::io::stderr().is_terminal() {
            return Self(None);
        }
        let (stop, stopped) = mpsc::channel();
        let draw = move || {
            let goes_on = |wait| stopped.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout);
            if goes_on(QUIET_START) {
                let style = ProgressStyle::with_template(template).expect("the templates are valid");
                let bar = total
                    .map_or_else(ProgressBar::no_length, ProgressBar::new)
                    .with_style(style)
                    .with_message(label);
                while goes_on(REFRESH) {
                    bar.set_position(position());
                }
                bar.finish_and_clear();
            }
        };
        Self(Some((stop, std::thread::spawn(draw))))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A bar that failed to draw is no reason to fail the work.
            drop(thread.join());
        }
    }
}
