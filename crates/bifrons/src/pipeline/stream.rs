//! What `CREATE STREAM` and `CREATE TABLE` say: the settings of a stream, and its source.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bifrons_formats::input::{self, DeclaredColumn, TableOptions};
use bifrons_sql::{Column, StreamDeclaration};
use itertools::Itertools;

use super::connection::{Connection, expand};
use super::script::Script;
use crate::error::Result;
use crate::front::duration_ms;
use crate::streams::{StreamSettings, check_name};

const SOURCE: &str = "source";
/// The options that are settings, beside those of a table.
const KEYS: [&str; 5] = ["delay", "idle", "retention", "event_key", "format"];

#[derive(Clone)]
pub(super) struct Declared {
    pub name: String,
    pub span: Range<usize>,
    pub is_static: bool,
    pub settings: StreamSettings,
    pub source: Option<Connection>,
}

impl Declared {
    pub fn new(declaration: StreamDeclaration, script: &Arc<Script>) -> Result<Self> {
        let StreamDeclaration { name, span, is_static, columns, options } = declaration;
        check_name(&name).map_err(|error| script.error(&span, error.to_string(), None))?;
        let mut settings = StreamSettings::default();
        settings.table.columns = columns.into_iter().map(|it| column(it, script)).try_collect()?;
        let known = KEYS.into_iter().chain(TableOptions::KEYS).collect_vec();
        let normal = |key: &str| key.to_ascii_lowercase().replace('-', "_");
        let (own, others): (Vec<_>, _) =
            options.into_iter().partition(|it| known.contains(&&*normal(&it.key)));
        for option in own {
            let outcome = set(&mut settings, &normal(&option.key), &expand(&option, script)?);
            outcome.map_err(|error| script.error(&option.value_span, error.to_string(), None))?;
        }
        let source = Connection::new(&name, &name, span.clone(), SOURCE, others, script);
        if source.scheme().is_empty() {
            source.check_options(&[&[SOURCE], &known[..]].concat())?;
        } else if is_static {
            return Err(source.error(SOURCE, "a table is read from files; for a broker, write CREATE STREAM"));
        }
        Ok(Self { name, span, is_static, settings, source: source.check_address().is_ok().then_some(source) })
    }

    /// The files that are its source.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let Some(source) = self.source.as_ref().filter(|source| source.scheme().is_empty()) else {
            return Ok(Vec::new());
        };
        let pattern = source.address()?;
        let path = source.folder().join(&pattern);
        if path.is_file() || pattern == "-" {
            return Ok(vec![if pattern == "-" { pattern.into() } else { path }]);
        }
        if !path.exists() && !pattern.contains(['*', '?', '[']) {
            return Err(source.error(SOURCE, format!("there is no file {}", path.display())));
        }
        // The folder's own name is no pattern.
        let folder = PathBuf::from(glob::Pattern::escape(&source.folder().to_string_lossy()));
        let pattern = if pattern.contains(['*', '?', '[']) { folder.join(pattern) } else { path };
        input::expand(&pattern.to_string_lossy()).map_err(|error| source.error(SOURCE, error.to_string()))
    }
}

fn column(Column { name, span, data_type, metadata }: Column, script: &Script) -> Result<DeclaredColumn> {
    let from = metadata.map(|word| word.parse()).transpose();
    let from = from.map_err(|error: input::ReadError| script.error(&span, error.to_string(), None))?;
    Ok(DeclaredColumn { from, ..DeclaredColumn::new(name, data_type) })
}

fn set(settings: &mut StreamSettings, key: &str, value: &str) -> Result<()> {
    match key {
        "delay" => settings.delay_ms = duration_ms(value)?,
        "idle" => settings.idle_ms = duration_ms(value)?,
        "retention" => settings.retention_ms = Some(duration_ms(value)?),
        "format" => settings.format = Some(value.parse()?),
        "event_key" => settings.event_key = value.split(',').map(|name| name.trim().to_owned()).collect(),
        _ => drop(settings.table.set(key, value)?),
    }
    Ok(())
}
