//! The threads on which queries are evaluated. They are the library's own, so that a long query starves no
//! caller's runtime, and callers need none.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Plans are built and run recursively, to the depth that the parser allows. Untouched stack costs no memory.
const STACK_BYTES: usize = 64 << 20;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("bifrons-query").thread_stack_size(STACK_BYTES).enable_time();
    builder.build().expect("the process can start threads")
});

/// Runs `work` on a stack that is deep enough for any plan.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread
            .expect("the process can start threads")
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
