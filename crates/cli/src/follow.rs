//! A live run without a server: live operation on a scratch store, fed by pipes, brokers or another store.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use bifrons::follow::{Following, Mirror};
use bifrons::live::{Clock, Live, QueryState, QueryStatus, Silence, Start};
use bifrons::output::Writer;
use bifrons::{Error, Language, RESERVED_PREFIX, Store};
use bifrons_connect::Connectors;
use futures::future::{pending, try_join_all};
use itertools::Itertools;
use miette::{IntoDiagnostic, Result};

use crate::destination::{self, Failure};
use crate::job::Job;
use crate::pipe::{Pipe, is_pipe};
use crate::signals::Interruptions;

/// How often the queries are asked whether they are stuck.
const WATCH_PAUSE: Duration = Duration::from_millis(500);

/// With a store, this starts at its live end. Otherwise it gives the rows of a backtest, each when it is due.
pub fn run(job: Job<'_>) -> Result<()> {
    let (store, flags) = (Store::scratch().with_memory_limit(job.flags.memory_bytes()), job.flags);
    let open = |location| Mirror::open(location, &flags.bucket.options(), &store);
    let mut mirror = flags.data.as_deref().map(open).transpose()?;
    job.load(&store, |path| !is_pipe(path))?;
    let (pipes, files): (Vec<_>, Vec<_>) = job.inputs.iter().partition(|(_, path)| is_pipe(path));
    let pipes = pipes.into_iter().map(|(stream, path)| Pipe::new(&store, stream, path, &flags.reading));
    let (pipes, has_brokers): (Vec<_>, _) = (pipes.try_collect()?, job.has_brokers);
    // This refuses an unknown name, for which live operation would wait. Columns may still be on their way.
    if job.definition(None)?.language == Language::Sparql
        || pipes.is_empty() && !has_brokers && !job.ends_in_alert()
    {
        job.prepare(&store, None)?;
    }

    let runtime = tokio::runtime::Runtime::new().into_diagnostic()?;
    let live = Live::start(store, Clock::system())?;
    let register = || runtime.block_on(Following::register(&live, job.definition(None)?));
    let mut following = job.prints().then(register).transpose()?;
    let format = following.as_ref().map(|following| flags.format(following.shape())).transpose()?;
    format.map(Following::check_format).transpose()?;
    let views = job.pipeline.as_ref().filter(|_| !job.connections.sinks.is_empty() || job.ends_in_alert());
    let start =
        flags.from.map_or(if mirror.is_some() { Start::LiveEnd } else { Start::Beginning }, Start::At);
    if let Some(mirror) = &mut mirror {
        // Which streams a pipeline reads shows only once its views run, and by then their history must be there.
        let all = live.streams().into_iter().map(|stream| stream.name).filter(|_| views.is_some());
        let read = following.iter().flat_map(Following::inputs).map(|input| input.stream.clone());
        let is_stored = |stream: &String| {
            !stream.starts_with(RESERVED_PREFIX) && files.iter().all(|file| file.0 != *stream)
        };
        all.chain(read).unique().filter(is_stored).try_for_each(|stream| mirror.add(&stream))?;
    }
    let (connectors, interruptions) = runtime.block_on(async {
        if let Some(pipeline) = views {
            pipeline.start_views(&live, start).await?;
        }
        if let Some(following) = &following {
            following.start(start).await?;
        }
        Result::<_>::Ok((
            Connectors::start(live.clone(), job.connections.clone()).await?,
            Interruptions::catch()?,
        ))
    })?;

    let has_end = !pipes.is_empty() || mirror.is_none() && !has_brokers;
    let feeds = Feeds { live, pipes, mirror, connectors: connectors.clone(), has_end };
    let outcome = destination::write_live(flags.output_path(), |destination| {
        let mut printing = None;
        if let Some((following, format)) = following.as_mut().zip(format) {
            let writer = Writer::new(destination, format, following.shape(), following.schema())?;
            printing = Some((following, writer));
        }
        runtime.block_on(feeds.follow(printing, interruptions))
    });
    runtime.block_on(connectors.shutdown());
    outcome
}

/// What feeds the queries, and what they feed.
struct Feeds {
    live: Live,
    pipes: Vec<Pipe>,
    mirror: Option<Mirror>,
    connectors: Connectors,
    /// Whether the run ends with its pipes.
    has_end: bool,
}

impl Feeds {
    /// Writes each result at once, until the feeds end or the user interrupts.
    async fn follow(
        self,
        printing: Option<(&mut Following, Writer<&mut dyn Write>)>,
        mut interruptions: Interruptions,
    ) -> Result<(), Failure> {
        let mut ending = std::pin::pin!(async {
            tokio::select! {
                outcome = self.run() => outcome.map(|()| true),
                () = interruptions.next() => Ok(false),
            }
        });
        let Some((following, mut writer)) = printing else { return Ok(ending.await.map(drop)?) };
        let has_ended = loop {
            tokio::select! {
                rows = following.next() => writer.follow(&rows?)?,
                has_ended = &mut ending => break has_ended?,
            }
        };
        while has_ended && let Some(rows) = following.next_stored().await? {
            writer.follow(&rows)?;
        }
        writer.finish()?;
        Ok(())
    }

    /// At the end it closes every window, and waits for the sinks.
    async fn run(self) -> bifrons::Result<()> {
        let Self { live, pipes, mirror, connectors, has_end } = self;
        let mirroring = async {
            match mirror {
                Some(mirror) => mirror.run(&live).await,
                None => pending().await,
            }
        };
        let piping = try_join_all(pipes.into_iter().map(|pipe| pipe.feed(live.clone())));
        tokio::select! {
            Err(error) = mirroring => return Err(error),
            Err(error) = watch(&live) => return Err(error),
            outcome = piping, if has_end => drop(outcome?),
        }
        for stream in live.streams() {
            live.flush(&stream.name).await?;
        }
        live.settle().await;
        if let Some(misfit) = live.queries().iter().find_map(|query| misfit(&live, query)) {
            return Err(Error::Invalid(misfit));
        }
        check_failures(&live)?;
        connectors.drain().await.map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// Tells when a query does not fit the events that have come, and fails with any query.
async fn watch(live: &Live) -> bifrons::Result<Infallible> {
    let mut told = BTreeSet::new();
    loop {
        tokio::time::sleep(WATCH_PAUSE).await;
        check_failures(live)?;
        for misfit in live.queries().iter().filter_map(|query| misfit(live, query)) {
            if told.insert(misfit.clone()) {
                eprintln!("Waiting for events that fit the query: {misfit}");
            }
        }
    }
}

/// Why a query cannot run on the columns of its streams. It is no news that a silent stream has none.
fn misfit(live: &Live, query: &QueryStatus) -> Option<String> {
    let Some(Silence::Columns(reason)) = &query.silence else { return None };
    live.streams().iter().any(|stream| stream.events > 0).then(|| reason.clone())
}

fn check_failures(live: &Live) -> bifrons::Result<()> {
    live.queries().into_iter().try_for_each(|query| match query.state {
        QueryState::Failed(reason) => Err(Error::Invalid(reason)),
        _ => Ok(()),
    })
}
