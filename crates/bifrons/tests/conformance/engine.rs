//! Runs a query as a user of the library does: load, prepare, run.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bifrons::arrow::array::{AsArray, RecordBatch};
use bifrons::arrow::datatypes::TimestampMillisecondType;
use bifrons::cluster::Grain;
use bifrons::input::InputFormat;
use bifrons::output::{OutputFormat, Writer};
use bifrons::term::Spelled;
use bifrons::{Bounds, Goals, Language, LoadOptions, Query, QueryOptions, Rows, Source, Store};
use bifrons_oracle::{Data, Options, Row, Table, event_lines};
use oxrdf::NamedNode;

use crate::local::Local;

/// The engine's answer to what the oracle's [`bifrons_oracle::evaluate`] is asked.
pub fn evaluate(text: &str, data: &Data, options: Options) -> Result<Table> {
    let query = loaded(data)?.prepare(text, None)?;
    table(&query, query.run(bounds(options))?)
}

/// The same under a named plan, twice: the first run builds what the second reuses.
pub fn evaluate_by(plan: &str, text: &str, data: &Data, options: Options) -> Result<[Table; 2]> {
    let goals = Goals { plan: Some(plan.to_owned()), ..Goals::default() };
    let query = loaded(data)?.prepare_in(
        Language::Sparql,
        text,
        &QueryOptions { goals, ..QueryOptions::default() },
    )?;
    let run = || table(&query, query.run(bounds(options))?);
    Ok([run()?, run()?])
}

/// The same from the tasks of a job.
pub fn evaluate_divided(text: &str, data: &Data, options: Options, grain: Grain) -> Result<Table> {
    let query = loaded(data)?.prepare(text, None)?;
    table(&query, query.run_on(&Local, bounds(options), grain)?)
}

fn bounds(options: Options) -> Bounds {
    Bounds { from: options.from_ms, to: options.to_ms }
}

fn loaded(data: &Data) -> Result<Store> {
    let store = Store::scratch();
    for (name, events) in &data.streams {
        let lines = event_lines(events);
        store.load(
            name,
            vec![Source::reader(name, lines.as_bytes(), InputFormat::EventLines)],
            &LoadOptions::default(),
        )?;
    }
    let quads: String = data.graphs.iter().map(|quad| format!("{quad} .\n")).collect();
    let source = Source::reader("static", quads.as_bytes(), InputFormat::NQuads);
    store.load_graphs(vec![(None, source)], &LoadOptions::default())?;
    Ok(store)
}

/// Static graphs in files.
#[derive(Default)]
pub struct Files {
    /// Each file, and the name of its graph unless that is the default one.
    pub graphs: Vec<(Option<String>, PathBuf)>,
    pub base_iri: Option<String>,
}

impl Files {
    pub fn table(&self, text: &str) -> Result<Table> {
        let query = self.prepare(text)?;
        table(&query, query.run(Bounds::default())?)
    }

    /// The answer in the format that a file extension names.
    pub fn write(&self, text: &str, extension: &str) -> Result<Vec<u8>> {
        let format = match extension {
            "srx" => OutputFormat::SparqlXml,
            "srj" => OutputFormat::SparqlJson,
            "csv" => OutputFormat::SparqlCsv,
            "tsv" => OutputFormat::SparqlTsv,
            _ => bail!("no result format has the extension {extension}"),
        };
        let query = self.prepare(text)?;
        let mut writer = Writer::new(Vec::new(), format, query.shape(), query.schema())?;
        for batch in query.run(Bounds::default())? {
            writer.write(&batch?)?;
        }
        Ok(writer.finish()?)
    }

    fn prepare(&self, text: &str) -> Result<Query> {
        let source = |(name, path): &(Option<String>, PathBuf)| {
            (name.as_ref().map(NamedNode::new_unchecked), Source::path(path, None))
        };
        let store = Store::scratch();
        store.load_graphs(self.graphs.iter().map(source).collect(), &LoadOptions::default())?;
        Ok(store.prepare(text, self.base_iri.as_deref())?)
    }
}

fn table(query: &Query, batches: Rows) -> Result<Table> {
    let first_variable = usize::from(query.is_continuous());
    let row = |batch: &RecordBatch, index: usize| Row {
        instant_ms: query
            .is_continuous()
            .then(|| batch.column(0).as_primitive::<TimestampMillisecondType>().value(index)),
        cells: batch.columns()[first_variable..]
            .iter()
            .map(|column| {
                column
                    .is_valid(index)
                    .then(|| Spelled::parse(column.as_string::<i32>().value(index)).to_term())
            })
            .collect(),
    };
    let columns =
        query.schema().fields().iter().skip(first_variable).map(|field| field.name().clone()).collect();
    let mut rows = Vec::new();
    for batch in batches {
        let batch = batch?;
        rows.extend((0..batch.num_rows()).map(|index| row(&batch, index)));
    }
    Ok(Table { columns, rows })
}
