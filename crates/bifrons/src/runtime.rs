//! The threads on which queries are evaluated. They are the library's own, so that a long query starves no
//! caller's runtime, and callers need none.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// Plans are built and run recursively, to the depth that the parser allows. Untouched stack costs no memory.
const STACK_BYTES: usize = 64 << 20;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("bifrons-query").thread_stack_size(STACK_BYTES).enable_time();
    builder.build().expect("the process can start threads")
});

/// Runs `work` on a stack that is deep enough for any plan.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work);
    // It may block on a future, which `futures` refuses on a thread that does so already.
    if futures::executor::enter().is_ok() {
        return work();
    }
    std::thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Runs `work`, which takes long or waits for tasks, and holds up no task of [`RUNTIME`] meanwhile.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let is_own = Handle::try_current().is_ok_and(|current| current.id() == RUNTIME.handle().id());
    if is_own { tokio::task::block_in_place(work) } else { work() }
}

/// Does some work, and returns what hands over its outcome.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

/// The helper threads that wait for work, the most recently used last.
static IDLE: Mutex<Vec<(std::thread::ThreadId, mpsc::Sender<Job>)>> = Mutex::new(Vec::new());

/// Starts `work`, which may block, on a helper thread, whose stack is deep enough for any query.
///
/// The thread that was used last is used first. Tokio's pool takes its threads in turn, so after one burst a
/// steady trickle of work would keep them all alive, each with its own heap and none in the processor's cache.
pub fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> + Unpin {
    let (sender, receiver) = oneshot::channel();
    let job: Job = Box::new(move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        Box::new(move || drop(outcome.map(|outcome| sender.send(outcome))))
    });
    let idle = IDLE.lock().pop();
    match idle {
        Some((_, helper)) => drop(helper.send(job)),
        None => {
            let thread = std::thread::Builder::new().name("bifrons-query".into()).stack_size(STACK_BYTES);
            drop(thread.spawn(move || help(job)));
        }
    }
    let lost = |_| Err(Error::Internal("a thread has panicked, or could not be started".into()));
    futures::FutureExt::map(receiver, move |outcome| outcome.unwrap_or_else(lost))
}

fn help(first: Job) {
    const IDLE_MAX: Duration = Duration::from_secs(10);
    let (id, (sender, jobs), mut next) = (std::thread::current().id(), mpsc::channel(), Some(first));
    while let Some(job) = next {
        let hand_over = job();
        IDLE.lock().push((id, sender.clone()));
        hand_over();
        next = jobs.recv_timeout(IDLE_MAX).ok().or_else(|| {
            // If this thread is no longer listed, a job is on its way.
            let was_listed = IDLE.lock().extract_if(.., |(other, _)| *other == id).count() > 0;
            if was_listed { None } else { jobs.recv().ok() }
        });
    }
}
