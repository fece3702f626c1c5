//! The first Ctrl-C or SIGTERM lets a run end in good order. The second ends the process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use bifrons_load::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Whether the first has come.
pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Fails if it has.
pub fn check() -> Result<()> {
    if INTERRUPTED.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Begins to catch them.
pub fn catch() -> Result<()> {
    let listen = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let signals = runtime.block_on(async {
            signal(SignalKind::interrupt()).and_then(|first| Ok((first, signal(SignalKind::terminate())?)))
        })?;
        Ok((runtime, signals))
    };
    let (runtime, (mut interrupt, mut terminate)) = listen().map_err(Error::io("listen for signals"))?;
    thread::spawn(move || {
        loop {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            });
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(130);
            }
        }
    });
    Ok(())
}
