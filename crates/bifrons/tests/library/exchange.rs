//! Plans and panes survive being turned into bytes and back.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bifrons::output::Shape;
use bifrons::oxrdf::NamedNode;
use bifrons::{QueryError, Store, short_name};
use bifrons_engine::{
    Evaluator, HIDDEN_INSTANT, Instants, Language, Options, Panes, Plan, Progress, Span, Streams,
};
use bifrons_log::Log;
use bifrons_promql::{Promql, Timing};
use bifrons_sparql::{Catalog, Sparql};
use bifrons_sql::{Sql, Statement, Table};
use bifrons_term::{TERM_TYPE, Term, column};

use crate::script::{Case, render};

/// The streams of a query's windows.
struct Names(Vec<String>);

impl Catalog for Names {
    fn stream(&self, window: usize) -> &str {
        &self.0[window]
    }

    fn static_stream(&self) -> &str {
        "bifrons:graphs"
    }

    fn graph_names(&self) -> Vec<NamedNode> {
        Vec::new()
    }

    fn events(&self, _: &str, _: Option<&str>) -> f64 {
        0.0
    }

    fn duration_ms(&self, _: &str) -> f64 {
        0.0
    }
}

/// Each name is a view of the script, or else a stream.
struct Tables<'a>(&'a Streams, &'a [Statement]);

impl bifrons_sql::Catalog for Tables<'_> {
    fn streams(&self) -> &Streams {
        self.0
    }

    fn table(&self, name: &str) -> Result<Table, QueryError> {
        let view = self.1.iter().find_map(|statement| match statement {
            Statement::View(view) if view.name == name => Some(Table::View(view.select.clone())),
            _ => None,
        });
        Ok(view.unwrap_or_else(|| Table::Stream(name.to_lowercase())))
    }
}

/// A plan, a language that has seen nothing of it, and what describes it.
type Compiled = (Plan, Arc<dyn Language>, fn(&Plan) -> String);

fn compile(case: &Case, streams: &Streams) -> Result<Compiled> {
    let text = &case.query.text;
    Ok(match case.query.language {
        bifrons::Language::Sparql => {
            let query = bifrons_janusql::parse(text, None)?;
            let stream = |source: &NamedNode| {
                let name = Some(short_name(source.as_str())).filter(|name| streams.get(name).is_some());
                name.unwrap_or(&case.streams[0].name).to_owned()
            };
            let names = Names(query.windows.iter().map(|window| stream(&window.source)).collect());
            (
                bifrons_sparql::compile(&query, text, &names)?.0,
                Arc::new(Sparql::default()),
                bifrons_sparql::describe,
            )
        }
        bifrons::Language::Sql => {
            let statements = bifrons_sql::parse(text)?.statements;
            let Some(Statement::Query(select)) = statements.last() else { bail!("a case ends in a SELECT") };
            let plan = bifrons_sql::compile(select, &Tables(streams, &statements))?.plan;
            (plan, Arc::new(Sql::default()), bifrons_sql::describe)
        }
        bifrons::Language::Promql => {
            let timing =
                Timing::Every { step_ms: case.query.options.step_ms.context("a step")?.cast_signed() };
            let options = bifrons_promql::Options::new(bifrons_metrics::streams(streams.snapshots()), timing);
            let plan = bifrons_promql::compile(&bifrons_promql::parse(text)?, &options)?.plan().clone();
            (plan, Arc::new(Promql::default()), bifrons_promql::describe)
        }
    })
}

/// Runs a script's case from the bytes of its plan, with a language that has seen nothing of the query.
pub fn plan(case: &Case) -> Result<()> {
    let folder = tempfile::tempdir()?;
    case.load(&Store::open(&folder)?)?;
    let streams = Streams::from(Log::open_read_only(&folder)?.snapshot());
    let (original, language, describe) = compile(case, &streams)?;
    let plan = Plan::from_bytes(&original.to_bytes()?, language)?;
    let shape = if case.query.language == bifrons::Language::Sparql { Shape::Solutions } else { Shape::Rows };
    // DataFusion reads a union of several back as unions of two.
    let operators = |plan| {
        let text = describe(plan);
        text.lines().map(|line| line.trim().to_owned()).filter(|line| line != "Union").collect::<Vec<_>>()
    };
    assert_eq!(operators(&plan), operators(&original));
    let extent = plan.schedule().extent(&streams)?;
    let instants = extent.map_or(Instants::at(0), |extent| {
        let span =
            Span::through(case.bounds.from.unwrap_or(extent.since), case.bounds.to.unwrap_or(extent.last()));
        plan.schedule().instants(span)
    });
    let rows = tokio::runtime::Runtime::new()?.block_on(async {
        let (mut evaluator, mut rows, since) =
            (Evaluator::new(plan, Options::default()), Vec::new(), instants.span().since);
        let mut evaluation = evaluator.evaluate(instants, since, streams);
        while let Some(progress) = evaluation.next().await? {
            if let Progress::Rows(mut batch) = progress {
                if batch.schema().index_of(HIDDEN_INSTANT).is_ok() {
                    batch.remove_column(0);
                }
                rows.extend(render(&batch, shape));
            }
        }
        anyhow::Ok(rows)
    })?;
    case.check_rows(rows, extent.is_some())
}

/// Two halves of the rows, one of them sent as Arrow IPC, give the aggregates of all the rows.
pub fn panes() -> Result<()> {
    let language = Sparql::default();
    let names = ["Count", "Sum", "Avg", "Min", "Max", "Variance", r#"{"Quantile":0.9}"#, "Slope", "Last"];
    let functions = names.iter().map(|name| language.aggregate(name)).collect::<Result<Vec<_>, _>>()?;
    let key = Arc::new(Field::new("key", DataType::Utf8, true));
    let fill = |rows: &[i64]| {
        let keys: ArrayRef =
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| format!("sensor {}", row % 3))));
        let value = |row: &i64| if row % 3 == 0 { Term::double(*row as f64 / 4.0) } else { Term::integer(row * row) }.0;
        let times = column::from_terms(rows.iter().map(|&row| Term::date_time(row).0).collect());
        let arguments = vec![vec![column::from_terms(rows.iter().map(value).collect()), times]; names.len()];
        let mut panes = Panes::new(std::slice::from_ref(&key), &functions);
        panes
            .add(&[keys], rows.iter().map(|row| Span::new(row / 10, row / 10 + 3)), &arguments)
            .map(|()| panes)
    };
    let rows: Vec<i64> = (0..100).collect();
    let (even, odd): (Vec<_>, Vec<_>) = rows.iter().partition(|row| *row % 2 == 0);

    let sent = fill(&odd)?.to_batch()?;
    let mut writer = StreamWriter::try_new(Vec::new(), &sent.schema())?;
    writer.write(&sent)?;
    let mut merged = fill(&even)?;
    for batch in StreamReader::try_new(&writer.into_inner()?[..], None)? {
        merged.add_batch(&batch?)?;
    }

    let results = names.iter().map(|name| Field::new(*name, TERM_TYPE, true));
    let ends = ["since", "until"].map(|name| Field::new(name, DataType::Int64, false));
    let schema = Arc::new(Schema::new(
        [Field::clone(&key)].into_iter().chain(results).chain(ends).collect::<Vec<_>>(),
    ));
    let always = Instants::at(0).within(Span::ALWAYS);
    let [actual, expected] = [merged.finish(&always, &schema)?, fill(&rows)?.finish(&always, &schema)?]
        .map(|batch| rounded(&batch));
    assert_eq!(expected.len(), 3 * 12);
    assert_eq!(actual, expected);
    Ok(())
}

/// The rows, sorted, with their aggregates to nine digits.
fn rounded(batch: &RecordBatch) -> Vec<String> {
    let cell = |values: &ArrayRef, row: usize| match values.data_type() {
        &TERM_TYPE => format!(
            "{:.8e}",
            Term(column::terms(values)[row]).number().map_or(f64::NAN, |number| number.to_f64())
        ),
        _ => arrow::util::display::array_value_to_string(values, row).expect("a key or a time"),
    };
    let row = |row| batch.columns().iter().map(|values| cell(values, row)).collect::<Vec<_>>().join(" ");
    let mut rows: Vec<_> = (0..batch.num_rows()).map(row).collect();
    rows.sort();
    rows
}
