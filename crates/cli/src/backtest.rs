//! A run that has an end: all input is stored first, and then each query is evaluated once over it.

use std::path::Path;

use bifrons::cluster::Grain;
use bifrons::output::{OutputFormat, Writer};
use bifrons::pipeline::Connection;
use bifrons::{Query, Rows, Store};
use bifrons_connect::backtest::{Outlet, read_sources};
use itertools::Itertools;
use miette::Result;

use crate::cluster;
use crate::destination::{self, Failure};
use crate::inputs::count;
use crate::job::Job;
use crate::progress::Progress;

/// A store with the job's files in it, which leaves that of `--data` as it is.
pub fn store(job: &Job<'_>) -> Result<Store> {
    let open = |location| Store::open_read_only_with(location, &job.flags.bucket.options());
    let stored = job.flags.data.as_ref().map(open).transpose()?;
    let memory_bytes = job.flags.memory_bytes();
    let scratch =
        || stored.iter().fold(Store::scratch_within(memory_bytes / 2), |own, it| it.overlay_with(own));
    let load = |store: &Store| job.load(store, |_| true);
    let store = Store::loaded_for(&job.texts_to_load_for().unwrap_or_default(), scratch, load)?;
    // Only the store itself has its summaries.
    Ok(stored.filter(|_| store.is_untouched()).unwrap_or(store).with_memory_limit(memory_bytes))
}

pub fn run(job: &Job<'_>) -> Result<()> {
    let (store, flags) = (store(job)?, job.flags);
    read_sources(&store, &job.connections)?;
    // A mistake in any query shows before anything is sent.
    let printed = job.prints().then(|| job.prepare(&store, None)).transpose()?;
    let sinks = job.pipeline.iter().flat_map(|pipeline| pipeline.sinks());
    let sinks = sinks.filter(|sink| job.connections.sinks.contains_key(&sink.name));
    let prepare =
        |sink: &Connection| job.prepare(&store, Some(&sink.subject)).map(|query| (sink.name.clone(), query));
    let sinks: Vec<_> = sinks.map(prepare).try_collect()?;

    let cluster = flags.cluster.as_ref().map(cluster::client).transpose()?;
    let start = |query: &Query| {
        let rows = match &cluster {
            Some(cluster) => query.run_on(&**cluster, flags.bounds(), Grain::default()),
            None => query.run(flags.bounds()),
        };
        rows.inspect(|rows| rows.bounds().iter().for_each(|bound| eprintln!("{bound}.")))
    };
    for (name, query) in sinks {
        let rows = start(&query)?;
        let sent = match Outlet::of(&job.connections, &name)? {
            Outlet::File { path, format } => {
                // If the folder cannot be made, writing says so.
                drop(path.parent().map(std::fs::create_dir_all));
                write(&query, rows, Some(&path), format, false)?
            }
            Outlet::Remote(export) => export.send(&query, rows)?,
        };
        eprintln!("Sent {} to {name}.", count(sent, "row"));
    }
    if let Some(query) = printed {
        let format = flags.format(query.shape())?;
        write(&query, start(&query)?, flags.output_path(), format, flags.is_to_terminal())?;
    }
    Ok(())
}

/// Writes rows under a progress bar, and counts them.
fn write(
    query: &Query,
    rows: Rows,
    path: Option<&Path>,
    format: OutputFormat,
    is_to_terminal: bool,
) -> Result<u64> {
    let (mut bar, mut written) = (Some(Progress::of_share("Evaluating".into(), rows.progress())), 0);
    let warnings = rows.warnings();
    destination::write(path, |destination| {
        let mut writer = Writer::new(destination, format, query.shape(), query.schema())?;
        let batches = rows.inspect(|_| drop(bar.take_if(|_| is_to_terminal)));
        written = writer.write_all(batches.map(|batch| batch.map_err(Failure::Query)))?;
        bar.take();
        writer.finish()?;
        Ok(())
    })?;
    warnings().iter().for_each(|warning| eprintln!("{warning}."));
    Ok(written)
}
