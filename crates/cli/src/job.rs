//! What a local run has to do, once its flags and its pipeline are taken together.

use std::path::PathBuf;

use bifrons::live::Definition;
use bifrons::pipeline::Pipeline;
use bifrons::{Language, Query, Store, alerts};
use bifrons_connect::Config;
use bifrons_connect::backtest::Outlet;
use clap::ValueEnum;
use itertools::Itertools;
use miette::Result;

use crate::destination;
use crate::inputs::{by_name, expand_all};
use crate::pipe::is_pipe;
use crate::run::Run;

/// Which sinks of a pipeline are written.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sinks {
    All,
    Files,
    None,
}

pub struct Job<'a> {
    pub flags: &'a Run,
    /// The query as the user wrote it. In SQL, that is the whole pipeline.
    written: Definition,
    pub pipeline: Option<Pipeline>,
    /// `--input`, under the names that the pipeline has for the streams.
    pub inputs: Vec<(String, String)>,
    /// The sources and sinks to connect.
    pub connections: Config,
    pub has_brokers: bool,
}

impl<'a> Job<'a> {
    pub fn new(flags: &'a Run) -> Result<Self> {
        let written = flags.query.read(flags.goals.goals())?;
        let parse = || Pipeline::parse(&written.text, flags.query.folder());
        let pipeline = (written.language == Language::Sql).then(parse).transpose()?;
        let pipeline = pipeline.map(|pipeline| pipeline.with_goals(written.options.goals.clone()));
        let mut job = Self {
            flags,
            written,
            pipeline,
            inputs: Vec::new(),
            connections: Config::default(),
            has_brokers: false,
        };
        job.inputs = flags.inputs.iter().map(|(name, path)| (job.name(name).into(), path.clone())).collect();
        if let Some(output) = flags.output_path() {
            destination::check(output, job.files()?.into_iter())?;
        }
        Ok(job)
    }

    /// Takes on the pipeline's brokers and sinks, but for those that the flags replace or leave out.
    pub fn connect(&mut self) -> Result<()> {
        let (Some(pipeline), flags) = (&self.pipeline, self.flags) else { return Ok(()) };
        let is_replaced =
            |stream: &str| flags.data.is_some() || self.inputs.iter().any(|input| input.0 == stream);
        let pipeline = pipeline.clone().retain_connections(
            |source| !is_replaced(&source.name),
            |sink| {
                let is_wanted = match flags.sinks.unwrap_or(if self.is_rehearsal() {
                    Sinks::Files
                } else {
                    Sinks::All
                }) {
                    Sinks::All => true,
                    Sinks::Files => sink.scheme().is_empty(),
                    Sinks::None => false,
                };
                if !is_wanted && flags.sinks.is_none() && !pipeline.is_alert(&sink.subject) {
                    eprintln!(
                        "Left out the sink {}, since this run is on history. --sinks all sends to it.",
                        sink.name
                    );
                }
                is_wanted
            },
        );
        self.has_brokers = !pipeline.sources().is_empty();
        let is_silent = |subject: &str| !self.is_live() && pipeline.is_alert(subject);
        let pipeline = pipeline.clone().retain_connections(|_| true, |sink| !is_silent(&sink.subject));
        self.connections.add_pipeline(&pipeline)?;
        for name in self.connections.sinks.keys() {
            if let Outlet::File { path, .. } = Outlet::of(&self.connections, name)? {
                destination::check(&path, self.files()?.into_iter())?;
            }
        }
        Ok(())
    }

    /// Whether history stands in for the pipeline's own sources, so that nobody should be notified.
    fn is_rehearsal(&self) -> bool {
        let has_files = self.inputs.iter().any(|(_, path)| !self.flags.follow || !is_pipe(path));
        has_files || self.flags.data.is_some() && !self.flags.follow || self.flags.bounds().to.is_some()
    }

    pub fn is_live(&self) -> bool {
        self.flags.follow || self.has_brokers && self.flags.bounds().to.is_none()
    }

    /// Whether there are rows for standard output or `--output`, besides those for the sinks.
    pub fn prints(&self) -> bool {
        let is_asked = self.flags.format.is_some() || self.flags.output.is_some();
        is_asked
            || self.connections.sinks.is_empty()
            || self.ends_in_alert() && !self.is_live()
            || self.pipeline.as_ref().is_some_and(Pipeline::has_query)
    }

    /// A view of the pipeline, or else the query whose rows are printed.
    pub fn definition(&self, view: Option<&str>) -> bifrons::Result<Definition> {
        let mut definition = self.written.clone();
        match (&self.pipeline, view) {
            (Some(pipeline), Some(view)) => definition.text = pipeline.view_text(view)?,
            (Some(_), None) if self.ends_in_alert() && self.is_live() => {
                definition.text = format!("SELECT * FROM \"{}\"", alerts::ALL);
            }
            (Some(pipeline), None) => {
                definition.text = pipeline.query_text()?;
                definition.options.episodes = self.flags.rule.over(pipeline.episodes())?;
            }
            (None, _) => definition.options.episodes = self.flags.rule.over(None)?,
        }
        Ok(definition)
    }

    /// Then a backtest prints the alert's episodes, and a live run its messages.
    pub fn ends_in_alert(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| pipeline.episodes().is_some())
    }

    pub fn prepare(&self, store: &Store, view: Option<&str>) -> bifrons::Result<Query> {
        let Definition { language, text, options, .. } = self.definition(view)?;
        store.prepare_in(language, &text, &options)
    }

    /// Loads the pipeline's files, the static data and the inputs that are `wanted`. The streams of the other
    /// inputs are created empty.
    pub fn load(&self, store: &Store, wanted: fn(&str) -> bool) -> bifrons::Result<()> {
        let reading = &self.flags.reading;
        if let Some(pipeline) = &self.pipeline {
            let replaced = self.replaced();
            let files = pipeline.files(&replaced)?;
            reading.load("the sources", &files, None, |options| pipeline.load(store, &replaced, options))?;
        }
        for (name, mut patterns) in by_name(&self.inputs) {
            if self.pipeline.as_ref().is_some_and(|pipeline| pipeline.is_static(name)) {
                reading.load_table(store, name, &patterns)?;
            } else {
                patterns.retain(|pattern| wanted(pattern));
                reading.load_stream(store, name, &patterns)?;
            }
        }
        for (name, patterns) in reading.tables() {
            reading.load_table(store, self.name(name), &patterns)?;
        }
        reading.load_graphs(store).map(drop)
    }

    /// The texts of all queries of a backtest, if the files are worth loading for those alone, and allow it.
    pub fn texts_to_load_for(&self) -> Option<Vec<String>> {
        /// Below this, planning the queries twice more takes longer than storing all.
        const PROJECTED_BYTES_MIN: u64 = 4 << 20;
        let pipeline = self.pipeline.as_ref().filter(|_| self.flags.reading.graphs.is_empty())?;
        let size =
            |path: &PathBuf| Some(path.metadata().ok().filter(|_| !is_pipe(&path.to_string_lossy()))?.len());
        self.files()
            .ok()?
            .iter()
            .map(size)
            .sum::<Option<u64>>()
            .filter(|&bytes| bytes >= PROJECTED_BYTES_MIN)?;
        let sinks = pipeline.sinks().iter().filter(|sink| self.connections.sinks.contains_key(&sink.name));
        let views = sinks.map(|sink| Some(sink.subject.as_str())).chain(self.prints().then_some(None));
        views.map(|view| Some(self.definition(view).ok()?.text)).collect()
    }

    fn name<'b>(&'b self, given: &'b str) -> &'b str {
        self.pipeline.as_ref().map_or(given, |pipeline| pipeline.stream_name(given))
    }

    /// The streams and tables that flags fill.
    fn replaced(&self) -> Vec<&str> {
        let tables = self.flags.reading.tables().into_iter().map(|(name, _)| name);
        self.inputs.iter().map(|input| input.0.as_str()).chain(tables).collect()
    }

    /// Every file that the run reads.
    fn files(&self) -> bifrons::Result<Vec<PathBuf>> {
        let patterns = self.inputs.iter().map(|input| &input.1).chain(self.flags.reading.static_patterns());
        let mut files = expand_all(&patterns.map(String::as_str).collect_vec())?;
        if let Some(pipeline) = &self.pipeline {
            files.extend(pipeline.files(&self.replaced())?);
        }
        Ok(files.into_iter().chain(self.flags.query.file.clone()).collect())
    }
}
