//! Loading tables for queries that are known beforehand, without the columns that those do not read.
//!
//! The queries are planned over the columns that the start of each file shows, and the files are then loaded.
//! Their rest may show other columns, so the queries are planned again. If they now read more, all is loaded anew.

use std::collections::BTreeMap;
use std::sync::Arc;

use bifrons_formats::input::{Projection, column_name};
use bifrons_log::TIME;

use crate::error::Result;
use crate::front::Unknown;
use crate::front::sql::Sql;
use crate::runtime::with_deep_stack;
use crate::store::Store;

/// What the loads of a store keep.
#[derive(Clone, Default)]
pub(crate) enum Keep {
    #[default]
    All,
    /// No event, but the columns that each table seems to have.
    Columns,
    /// Of the table streams that are named, the time and these columns. The others read as null.
    Only(Arc<BTreeMap<String, Projection>>),
}

impl Store {
    /// A store that is good for these SQL `queries` only. It is made by `scratch` and filled by `load`, which
    /// are called more than once, and so must not read a pipe.
    ///
    /// The queries give the same rows as if all had been stored. A mistake in one shows when it is prepared.
    /// Without any query, this loads once and keeps all.
    pub fn loaded_for(
        queries: &[String],
        scratch: impl Fn() -> Self,
        load: impl Fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        let loaded = |keep| {
            let mut store = scratch();
            store.keep = keep;
            load(&store)?;
            store.keep = Keep::All;
            Ok(store)
        };
        let guess = || loaded(Keep::Columns).and_then(|store| store.partly_read(queries)).unwrap_or_default();
        let kept = Arc::new(if queries.is_empty() { BTreeMap::new() } else { guess() });
        if kept.is_empty() {
            return loaded(Keep::All);
        }
        let store = loaded(Keep::Only(Arc::clone(&kept)))?;
        let is_kept =
            |(stream, read): (&String, &Projection)| kept.get(stream).is_none_or(|it| it.covers(read));
        if store.reads(queries).is_ok_and(|reads| reads.iter().all(is_kept)) {
            return Ok(store);
        }
        drop(store);
        loaded(Keep::All)
    }

    /// What the queries read of each stream.
    fn reads(&self, queries: &[String]) -> Result<BTreeMap<String, Projection>> {
        let (streams, mut reads) = (self.streams(), BTreeMap::new());
        with_deep_stack(|| {
            queries
                .iter()
                .try_for_each(|text| Sql::bind(text, &streams, Unknown::Refuse)?.reads(&streams, &mut reads))
        })?;
        Ok(reads)
    }

    /// The same for those streams only of which they leave something unread.
    fn partly_read(&self, queries: &[String]) -> Result<BTreeMap<String, Projection>> {
        let (mut reads, snapshot) = (self.reads(queries)?, self.log.snapshot());
        reads.retain(|name, read| {
            let (mut all, fields) =
                (Projection::default(), snapshot.stream(name).map(|it| it.spec().schema.fields()));
            for field in fields.into_iter().flatten().filter(|field| field.name() != TIME) {
                all.add(&[column_name(field).to_owned()]);
            }
            !read.covers(&all)
        });
        Ok(reads)
    }
}
