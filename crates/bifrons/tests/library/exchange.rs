//! Plans and panes survive being turned into bytes and back.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bifrons::Store;
use bifrons_engine::{Instants, Language, Panes, Span};
use bifrons_sparql::Sparql;
use bifrons_term::{TERM_TYPE, Term, column};

use crate::local::Local;
use crate::script::{Case, GRAINS};

/// Runs a script's case as the tasks of a job, each from bytes and with a language that has seen nothing of it.
pub fn plan(case: &Case) -> Result<()> {
    let store = Store::scratch();
    case.load(&store)?;
    GRAINS
        .into_iter()
        .try_for_each(|grain| case.check(&store, |query| query.run_on(&Local, case.bounds, grain)))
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
