//! Whether a pipeline can run once for each partition of its topics, each time over a store of its own.

use std::collections::BTreeSet;

use bifrons_formats::input::{DeclaredColumn, Metadata};
use bifrons_sql::{Divider, Division};

use super::stream::Declared;
use super::{Lines, Pipeline};
use crate::error::Result;
use crate::front::Unknown;
use crate::front::sql::Sql;
use crate::load::LoadOptions;
use crate::runtime::with_deep_stack;
use crate::store::Store;

impl Pipeline {
    /// Refuses it unless its results over all partitions are the union of those over each. Gives the streams for which
    /// that holds only if each key is in one partition, and in the same for all of them.
    ///
    /// This reads its static tables, and needs the columns that its views read to be declared.
    pub fn check_partitioned(&self) -> Result<BTreeSet<String>> {
        if let Some(alert) = self.alerts.first() {
            let help = "send its rows to a topic, and put the alert on a server that reads it";
            return Err(self.script.error(&alert.span, "a group runs no alert", Some(help.into())));
        }
        let mut keyed = BTreeSet::new();
        for stream in self.streams.iter().filter(|stream| !stream.is_static) {
            if self.check_partitioned_stream(stream)? {
                keyed.insert(stream.name.clone());
            }
        }
        let store = Store::scratch();
        self.load(&store, &[], &LoadOptions::default())?;
        let streams = store.streams();
        let dividers = |stream: &str, column: &str| {
            let declared = &self.streams.iter().find(|it| it.name == stream)?.settings.table.columns;
            divider(declared.iter().find(|it| it.name == column)?)
        };
        for view in self.views.iter().filter(|view| !view.is_temporary) {
            let text = self.text(&view.select, |_| true, Lines::Kept);
            let query = with_deep_stack(|| Sql::bind(&text, &streams, Unknown::Refuse))?;
            match with_deep_stack(|| query.division(&streams, &dividers))? {
                Division::Any => {}
                Division::ByKey => {
                    let read =
                        self.streams.iter().filter(|stream| query.streams().any(|it| it == stream.name));
                    keyed.extend(read.filter(|stream| has_key(stream)).map(|stream| stream.name.clone()));
                }
                Division::Refused(reason) => {
                    let message =
                        format!("the view \"{}\" cannot run on each partition: {reason}", view.name);
                    let help = "the partition key is a VARCHAR column METADATA FROM 'key', or one METADATA FROM \
                                'partition'. Run the rest on a second server, over the results of the group";
                    return Err(self.script.error(&view.span, message, Some(help.into())));
                }
            }
        }
        Ok(keyed)
    }

    /// Tells whether it finds repeats by its key.
    fn check_partitioned_stream(&self, stream: &Declared) -> Result<bool> {
        let Declared { name, span, settings, source, .. } = stream;
        let refusal = |message: String, help: &str| self.script.error(span, message, Some(help.into()));
        if !source.as_ref().is_some_and(|source| matches!(source.scheme(), "kafka" | "kafkas")) {
            let message =
                format!("the stream \"{name}\" does not come from Kafka, so a group cannot divide it");
            return Err(refusal(message, "each partition can have a copy of a file by CREATE TABLE"));
        }
        let is_in_key = |column: &&DeclaredColumn| {
            settings.event_key.iter().any(|part| part.eq_ignore_ascii_case(&column.name))
        };
        match settings.table.columns.iter().filter(is_in_key).filter_map(divider).min() {
            None if !settings.event_key.is_empty() => Err(refusal(
                format!("the event_key of \"{name}\" lacks the partition key"),
                "a repeat is found only within a partition, so add a column METADATA FROM 'key' to it",
            )),
            best => Ok(best == Some(Divider::Key)),
        }
    }
}

/// Two keys may be one number or time, as `1` and `01` are, so only text counts.
fn divider(column: &DeclaredColumn) -> Option<Divider> {
    match column.from? {
        Metadata::Key if column.data_type.is_string() => Some(Divider::Key),
        Metadata::Partition if column.data_type.is_integer() => Some(Divider::Number),
        _ => None,
    }
}

fn has_key(stream: &Declared) -> bool {
    stream.settings.table.columns.iter().any(|column| divider(column) == Some(Divider::Key))
}
