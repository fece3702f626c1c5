//! `--cluster`: a client whose jobs are cancelled when the run is interrupted.

use std::sync::Arc;
use std::time::Duration;

use bifrons_ballista::{Address, Client};
use miette::{IntoDiagnostic, Result};

use crate::signals::Interruptions;

/// How long an interrupted run has to end.
const GRACE: Duration = Duration::from_secs(2);

/// From now on, SIGINT and SIGTERM close the client, which fails its runs, and soon after end the process.
pub fn client(scheduler: &Address) -> Result<Arc<Client>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().into_diagnostic()?;
    let mut interruptions = runtime.block_on(async { Interruptions::catch() })?;
    let client = Arc::new(Client::new(scheduler.clone()));
    let weak = Arc::downgrade(&client);
    std::thread::spawn(move || {
        runtime.block_on(interruptions.next());
        weak.upgrade().inspect(|client| client.close());
        // The run now fails by itself, and tidies up. It cannot while it waits to write.
        drop(runtime.block_on(async { tokio::time::timeout(GRACE, interruptions.next()).await }));
        std::process::exit(1);
    });
    Ok(client)
}
