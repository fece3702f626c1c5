//! Has a scheduler run jobs, each from a thread of its own.

use std::thread::JoinHandle;

use bifrons::cluster::{Cluster, Job, Output};
use bifrons::{Error, Result};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::address::Address;
use crate::session::Session;

/// A Ballista cluster, by its scheduler. Dropping it [closes](Self::close) it.
pub struct Client {
    scheduler: Address,
    closed: CancellationToken,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Client {
    /// This connects to nothing yet.
    pub fn new(scheduler: Address) -> Self {
        Self { scheduler, closed: CancellationToken::new(), threads: Mutex::default() }
    }

    /// Cancels all jobs, and returns once the scheduler has been told.
    pub fn close(&self) {
        self.closed.cancel();
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close();
    }
}

impl Cluster for Client {
    fn run(&self, job: Job) -> BoxStream<'static, Result<Output>> {
        let (sender, mut outputs) = mpsc::channel(1);
        let (mut session, closed) = (Session::new(self.scheduler.clone()), self.closed.clone());
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return futures::stream::iter([Err(Error::Cluster(error.to_string()))]).boxed(),
        };
        let work = async move {
            let run = async {
                if let Err(error) = session.run(&job, &sender).await {
                    drop(sender.send(Err(error)).await);
                }
            };
            tokio::select! {
                () = run => {}
                () = sender.closed() => {}
                () = closed.cancelled() => {}
            }
            session.end().await;
        };
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.is_finished());
        threads.push(std::thread::spawn(move || {
            runtime.block_on(work);
            // A look-up of a name may still be under way.
            runtime.shutdown_background();
        }));
        futures::stream::poll_fn(move |context| outputs.poll_recv(context)).boxed()
    }
}
