//! Where a result goes: standard output, or a file that never holds half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bifrons::output::WriteError;
use miette::{IntoDiagnostic, miette};

/// Why a result was not written whole.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Query(#[from] bifrons::Error),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// Refuses a path that is one of the run's own `inputs`, or whose name promises what it would not hold.
pub fn check(path: &Path, mut inputs: impl Iterator<Item = PathBuf>) -> miette::Result<()> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if ["gz", "zst", "bz2", "xz", "zip", "xls", "xlsx"].iter().any(|packed| extension == *packed) {
        return Err(miette!(
            "cannot write a .{} file: use .csv, .jsonl or .parquet, or pipe the output",
            extension.display()
        ));
    }
    let Ok(existing) = path.canonicalize() else { return Ok(()) };
    if existing.is_file() && inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
        return Err(miette!("{} is an input of this run: write the result to another file", path.display()));
    }
    Ok(())
}

/// Gives `write` the file at `path`, or else standard output. A reader who closes the pipe has seen enough, which
/// is no failure.
pub fn write(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
) -> miette::Result<()> {
    let outcome = match path {
        Some(path) => replace(path, write),
        None => write(&mut io::stdout().lock()),
    };
    report(outcome, path)
}

/// The same for a result without an end, which must show in its file as it comes.
pub fn write_live(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<(), Failure>,
) -> miette::Result<()> {
    let outcome = match path {
        Some(path) => File::create(path)
            .map_err(|error| WriteError::Io(error).into())
            .and_then(|mut file| write(&mut file)),
        None => write(&mut io::stdout().lock()),
    };
    report(outcome, path)
}

fn report(outcome: Result<(), Failure>, path: Option<&Path>) -> miette::Result<()> {
    match (outcome, path) {
        (Ok(()), _) => Ok(()),
        (Err(Failure::Write(WriteError::Io(error))), _) if error.kind() == io::ErrorKind::BrokenPipe => {
            Ok(())
        }
        (Err(Failure::Write(WriteError::Io(error))), Some(path)) => {
            Err(miette!("cannot write {}: {error}", path.display()))
        }
        (Err(Failure::Write(error)), _) => Err(error).into_diagnostic(),
        (Err(Failure::Query(error)), _) => Err(error.into()),
    }
}

/// Writes beside the file and renames, so that a run which fails leaves an earlier result as it was.
fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<(), Failure>) -> Result<(), Failure> {
    let existing = fs::symlink_metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A device, pipe or link must stay what it is.
        return write(&mut File::create(path).map_err(WriteError::Io)?);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let create = |path: &Path| File::create_new(path);
    let mut partial =
        tempfile::Builder::new().prefix(".bifrons-").make_in(folder, create).map_err(WriteError::Io)?;
    if let Some(existing) = existing {
        partial.as_file().set_permissions(existing.permissions()).map_err(WriteError::Io)?;
    }
    write(partial.as_file_mut())?;
    partial.persist(path).map_err(|failure| WriteError::Io(failure.error))?;
    Ok(())
}
