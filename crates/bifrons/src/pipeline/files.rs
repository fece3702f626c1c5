//! Loads the files of a stream at each start of a server, so that each row counts once.
//!
//! One that has [grown](crate::grown) gives only its further rows. One that has changed otherwise is refused.

use super::stream::Declared;
use crate::error::Result;
use crate::grown::{Growth, Known};
use crate::load::{LoadOptions, Source};
use crate::store::Store;

pub(super) fn catch_up(store: &Store, stream: &Declared) -> Result<()> {
    let (Some(source), name) = (&stream.source, &stream.name) else { return Ok(()) };
    for path in stream.files()? {
        let refusal = |cause: String| source.error("source", format!("{}: {cause}", path.display()));
        // The pipeline's folder may move.
        let file = path.strip_prefix(source.folder()).unwrap_or(&path).display().to_string();
        let known = Known::find(&store.log.snapshot(), name, &file)?;
        match known
            .map(|known| known.growth(&path))
            .transpose()
            .map_err(|error| refusal(error.to_string()))?
        {
            Some(Growth::None) => continue,
            Some(Growth::Changed) => {
                return Err(refusal(format!(
                    "it has changed since it was loaded, and not only at its end; give new rows a file of another \
                     name, or start without this pipeline and delete the stream \"{name}\""
                )));
            }
            Some(Growth::AtItsEnd) | None => {}
        }
        let source = Source::path(&path, stream.settings.format).known_as(file);
        store.load(name, vec![source], &LoadOptions::default())?;
    }
    Ok(())
}
