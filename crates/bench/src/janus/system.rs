//! The systems that are compared, and the one procedure by which each of them runs a hybrid query.
//!
//! The procedure registers the query, waits for the history, and then publishes the live events. After each event that
//! closes a window it waits for that window's rows. In virtual time nothing sleeps.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bifrons::input::InputFormat;
use bifrons::{LoadOptions, Source, Store};
use bifrons_load::usage::Sampler;
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::data::{Layout, Series};
use super::library::{self, Registered};
use super::peer::Peer;
use super::query::{Baseline, Hybrid, Lookup, Window};
use super::rows::{Row, json_text};
use super::{Mode, now_ms};
use crate::programs::Checkout;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum System {
    /// One query on Bifrons
    #[value(aliases = ["bifrons", "janus", "janus_unified"])]
    BifronsUnified,
    /// Oxigraph for the history, a live-only query on Bifrons, and a join outside both
    #[value(alias = "oxigraph")]
    DecomposedOxigraph,
    /// The same with rsp-rs, the live engine of Janus
    #[value(alias = "rsp-rs")]
    DecomposedRspRs,
}

impl System {
    pub const ALL: &str = "bifrons_unified,decomposed_oxigraph,decomposed_rsp_rs";

    /// Its parts, the other processes among them, and what is serialised: the result, then the history's rows, then
    /// the live events and their rows.
    pub fn topology(self) -> Value {
        let (components, boundaries, serializations) = match self {
            Self::BifronsUnified => (1, 0, 1),
            Self::DecomposedOxigraph => (3, 1, 2),
            Self::DecomposedRspRs => (3, 2, 4),
        };
        json!({ "components": components, "process_boundaries": boundaries, "serialization_steps": serializations })
    }
}

/// The program of the peers, if one of `systems` needs it.
pub fn peers_for(systems: &[System], checkout: &Checkout) -> Result<Option<PathBuf>> {
    let is_needed = systems.iter().any(|system| *system != System::BifronsUnified);
    is_needed.then(|| checkout.peer("peers")).transpose().context(
        "Oxigraph and rsp-rs are built with Python 3.11 and Cargo; `--systems bifrons_unified` runs without them",
    )
}

/// A live query that is running.
pub trait Engine {
    /// The earliest time at which an event closes the window that ends at `end_ms`.
    fn closing_ms(&self, end_ms: i64) -> i64;
    fn publish(&mut self, lines: &[u8]) -> Result<()>;
    /// Waits for the rows of the window that has just been closed.
    fn rows_at(&mut self, end_ms: i64) -> Result<Vec<Row>>;
    /// Ends the query, and says how many events it has dealt with.
    fn finish(&mut self) -> Result<u64>;
}

/// A history in the file from which a system loads it, and the system once it has.
pub struct Setup {
    system: System,
    history: Series,
    layout: Layout,
    file: PathBuf,
    peers: Option<PathBuf>,
    deployment: Option<Deployment>,
    _folder: TempDir,
}

impl Setup {
    /// Writes the history, for Oxigraph in `layout`. With `event_lines`, Bifrons reads that file instead.
    pub fn new(
        system: System,
        history: Series,
        layout: Layout,
        peers: Option<&Path>,
        event_lines: Option<&Path>,
    ) -> Result<Self> {
        let folder = TempDir::new()?;
        let is_unified = system == System::BifronsUnified;
        let (layout, written) = if is_unified { (Layout::EventLines, event_lines) } else { (layout, None) };
        let file = written.map_or_else(|| folder.path().join("history.nq"), Path::to_owned);
        if written.is_none() {
            history.save(&file, layout)?;
        }
        let peers = peers.filter(|_| !is_unified).map(Path::to_owned);
        Ok(Self { system, history, layout, file, peers, deployment: None, _folder: folder })
    }

    /// The system, with its history loaded.
    pub fn ready(&mut self, mode: Mode) -> Result<&mut Deployment> {
        let kept = self.deployment.take().filter(|_| mode == Mode::Warm);
        let deployment = kept.map_or_else(|| self.deploy(mode), Ok)?;
        Ok(self.deployment.insert(deployment))
    }

    fn deploy(&self, mode: Mode) -> Result<Deployment> {
        let (folder, began_ms) = (TempDir::new()?, now_ms());
        let (store, oxigraph, rsp_rs) = if let Some(peers) = &self.peers {
            let oxigraph = Peer::start(peers, &["history".as_ref(), self.file.as_ref()])?;
            let rsp_rs =
                (self.system == System::DecomposedRspRs).then(|| Peer::start(peers, &["live".as_ref()]));
            (Store::scratch(), Some(oxigraph), rsp_rs.transpose()?)
        } else {
            let (store, source) =
                (Store::open(&folder)?, Source::path(&self.file, Some(InputFormat::EventLines)));
            store.load(self.history.graph, vec![source], &LoadOptions::default())?;
            (store, None, None)
        };
        let load_ms = now_ms() - began_ms;
        let charged_ms = if mode == Mode::Cold { load_ms } else { 0.0 };
        Ok(Deployment { store, oxigraph, rsp_rs, layout: self.layout, load_ms, charged_ms, _folder: folder })
    }
}

/// A system that holds its history.
pub struct Deployment {
    pub store: Store,
    oxigraph: Option<Peer>,
    rsp_rs: Option<Peer>,
    layout: Layout,
    /// How long it took to start and to load.
    pub load_ms: f64,
    /// How much of that counts in a run.
    charged_ms: f64,
    _folder: TempDir,
}

/// What a run of a hybrid query showed. The times are those of [`now_ms`].
#[derive(Default)]
pub struct Observed {
    pub start_ms: f64,
    pub registered_ms: f64,
    pub history_done_ms: f64,
    pub first_event_ms: f64,
    pub end_ms: f64,
    pub events_processed: u64,
    /// The rows of the history, if the system shows them.
    pub history: Vec<Row>,
    /// What crossed the boundaries between processes.
    pub history_bytes: usize,
    pub live_bytes: usize,
    pub answers: Vec<Answer>,
}

/// What became of one window.
pub struct Answer {
    pub window: Window,
    /// When the events that closed it were published, when the engine had given its rows, and when the result was JSON.
    pub closed_ms: f64,
    pub engine_ms: f64,
    pub client_ms: f64,
    pub join_ms: f64,
    /// The rows of the live engine, which in a unified system are the result.
    pub live: Vec<Row>,
    pub rows: Vec<Row>,
    pub bytes: usize,
}

impl Observed {
    /// The first window with rows.
    pub fn first(&self) -> Option<&Answer> {
        self.answers.iter().find(|answer| !answer.rows.is_empty())
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.answers.iter().flat_map(|answer| &answer.rows)
    }
}

impl Deployment {
    /// Samples all processes of the system, of which this is one.
    pub fn sampler(&self, interval: Duration) -> Result<Sampler> {
        let peers = [&self.oxigraph, &self.rsp_rs].into_iter().flatten().map(Peer::id);
        Ok(Sampler::start(&peers.chain([std::process::id()]).collect::<Vec<_>>(), interval)?)
    }

    /// The rows of a query over the history, and the milliseconds from its text to them.
    pub fn look_up(&mut self, lookup: &Lookup) -> Result<(Vec<Row>, f64)> {
        let store = self.store.overlay();
        let start_ms = now_ms() - self.charged_ms;
        let rows = match &mut self.oxigraph {
            Some(oxigraph) => oxigraph.query(&lookup.sparql(self.layout))?,
            None => library::answer(&store, &lookup.janus_ql())?,
        };
        Ok((rows, now_ms() - start_ms))
    }

    pub fn run(&mut self, hybrid: &Hybrid, in_real_time: bool) -> Result<Observed> {
        let Some(oxigraph) = &mut self.oxigraph else {
            return self.run_on_bifrons(&hybrid.janus_ql(), hybrid, in_real_time);
        };
        let (feed, live) =
            (Feed::new(hybrid, in_real_time), library::engine(&self.store, hybrid.sentinel_ms)?);
        let mut observed = Observed { start_ms: now_ms() - self.charged_ms, ..Observed::default() };
        let mut registered;
        let engine: &mut dyn Engine = if let Some(rsp_rs) = &mut self.rsp_rs {
            rsp_rs.query(&hybrid.live_only(""))?;
            rsp_rs
        } else {
            registered = Registered::new(live, &hybrid.live_only(&hybrid.as_in_janus()))?;
            registered.start()?;
            &mut registered
        };
        observed.registered_ms = now_ms();
        observed.history = oxigraph.query(&hybrid.past.sparql(self.layout))?;
        observed.history_done_ms = now_ms();
        feed.play(engine, Some(&hybrid.baseline(&observed.history)), &mut observed)?;
        let live_bytes = self.rsp_rs.as_ref().map_or(0, Peer::bytes);
        Ok(Observed { history_bytes: oxigraph.bytes(), live_bytes, ..observed })
    }

    /// Runs any query over the events and windows of `hybrid`.
    pub fn run_on_bifrons(&self, text: &str, hybrid: &Hybrid, in_real_time: bool) -> Result<Observed> {
        let (feed, live) =
            (Feed::new(hybrid, in_real_time), library::engine(&self.store, hybrid.sentinel_ms)?);
        let mut observed = Observed { start_ms: now_ms() - self.charged_ms, ..Observed::default() };
        let mut registered = Registered::new(live, text)?;
        observed.registered_ms = now_ms();
        registered.start()?;
        observed.history_done_ms = now_ms();
        feed.play(&mut registered, None, &mut observed)?;
        Ok(Observed { history: registered.baseline(), ..observed })
    }
}

/// The live events and then the sentinel, made before the clock starts.
struct Feed<'a> {
    hybrid: &'a Hybrid,
    in_real_time: bool,
    windows: Vec<Window>,
    lines: Vec<Vec<u8>>,
    published: usize,
    published_ms: f64,
}

impl<'a> Feed<'a> {
    fn new(hybrid: &'a Hybrid, in_real_time: bool) -> Self {
        let sentinel = format!("{} <urn:rsp:sentinel> <urn:rsp:type> \"end\" .\n", hybrid.sentinel_ms);
        let events = (0..hybrid.live.count).map(|index| hybrid.live.lines(index..index + 1));
        let lines = events.chain([sentinel.into_bytes()]).collect();
        Self { hybrid, in_real_time, windows: hybrid.windows(), lines, published: 0, published_ms: 0.0 }
    }

    fn play(
        mut self,
        engine: &mut dyn Engine,
        baseline: Option<&Baseline>,
        observed: &mut Observed,
    ) -> Result<()> {
        observed.first_event_ms = now_ms();
        for window in std::mem::take(&mut self.windows) {
            let closing = self.hybrid.live.index_at(engine.closing_ms(window.end_ms));
            self.publish(closing as usize + 1, engine, observed.first_event_ms)?;
            let live = engine.rows_at(window.end_ms)?;
            let engine_ms = now_ms();
            let joined = baseline.map(|baseline| (self.hybrid.join(&live, baseline), now_ms() - engine_ms));
            let bytes = json_text(joined.as_ref().map_or(&live, |(rows, _)| rows)).len();
            let (closed_ms, client_ms) = (self.published_ms, now_ms());
            let (rows, join_ms) = joined.unwrap_or_else(|| (live.clone(), 0.0));
            observed.answers.push(Answer {
                window,
                closed_ms,
                engine_ms,
                client_ms,
                join_ms,
                live,
                rows,
                bytes,
            });
        }
        self.publish(self.lines.len(), engine, observed.first_event_ms)?;
        observed.events_processed = engine.finish()?.saturating_sub(1);
        observed.end_ms = now_ms();
        Ok(())
    }

    /// Publishes up to the event `end`: each when it is due, or in virtual time all at once. The sentinel is due
    /// when the next event would have been.
    fn publish(&mut self, end: usize, engine: &mut dyn Engine, first_event_ms: f64) -> Result<()> {
        while self.published < end {
            let next = if self.in_real_time { self.published + 1 } else { end };
            if self.in_real_time {
                let due_ms = first_event_ms + self.published as f64 * self.hybrid.live.interval_ms as f64;
                std::thread::sleep(Duration::from_secs_f64((due_ms - now_ms()).max(0.0) / 1e3));
            }
            self.published_ms = now_ms();
            engine.publish(&self.lines[self.published..next].concat())?;
            self.published = next;
        }
        Ok(())
    }
}
