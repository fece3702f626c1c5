//! The flags that say how to read a table.

use bifrons::input::{ReadError, TableOptions};
use clap::Args;

#[derive(Args)]
pub struct TableFlags {
    /// The time column, or for RDF the predicate that gives each observation its time [default: the only
    /// timestamp column, else the one named time, ts or timestamp]
    #[arg(long, value_name = "COLUMN|IRI")]
    time: Option<String>,
    /// The unit of times that are numbers: s, ms, us or ns [default: the one that gives a year from 2001 to 2100]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<String>,
    /// The zone of times that state none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
    /// How to read a date like 03/04/2024: dmy or mdy
    #[arg(long, value_name = "ORDER")]
    date_order: Option<String>,
    /// Whether CSV starts with the names of its columns
    #[arg(long, value_name = "true|false")]
    header: Option<String>,
    /// What separates the cells of CSV [default: found among , ; | and tab]
    #[arg(long, value_name = "CHARACTER")]
    separator: Option<String>,
    /// The decimal mark of CSV: . or ,
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// Columns to keep as text, even where they look like numbers
    #[arg(long = "text", value_name = "COLUMN,…")]
    text_columns: Option<String>,
}

impl TableFlags {
    /// The options of a table that were given, under the keys that a URL has too.
    pub fn words(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("time", &self.time),
            ("time_unit", &self.time_unit),
            ("time_zone", &self.time_zone),
            ("date_order", &self.date_order),
            ("header", &self.header),
            ("separator", &self.separator),
            ("decimal", &self.decimal),
            ("text", &self.text_columns),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }

    pub fn options(&self) -> Result<TableOptions, ReadError> {
        let mut options = TableOptions::default();
        self.words().try_for_each(|(key, value)| options.set(key, value).map(drop))?;
        Ok(options)
    }
}
