//! The engine against outside suites and the oracle, through the library's public face.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `BIFRONS_SUITES` | The folder that holds `w3c`, `csrbench` and `citybench`. A suite that is absent is ignored, or fails if `CI` is set |
//! | `BIFRONS_SEED` | The seed of the first generated case; 0 by default |
//! | `BIFRONS_CASES` | How many cases to generate |

mod citybench;
mod csrbench;
mod engine;
mod generated;
mod limits;
#[path = "../library/local.rs"]
mod local;
mod w3c;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let mut trials = Vec::new();
    trials.extend(suite("citybench", citybench::trials));
    trials.extend(suite("csrbench", csrbench::trials));
    trials.extend(suite("w3c", w3c::trials));
    trials.extend(generated::trials().unwrap_or_else(|error| vec![trial("generated", || Err(error))]));
    trials.extend(limits::trials());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn suite(name: &'static str, trials: fn(&Path) -> Result<Vec<Trial>>) -> Vec<Trial> {
    let folder =
        env::var_os("BIFRONS_SUITES").and_then(|suites| PathBuf::from(suites).join(name).canonicalize().ok());
    let Some(folder) = folder else {
        let absent = trial(name, move || Err(anyhow!("set BIFRONS_SUITES to a folder that holds {name}")));
        return vec![absent.with_ignored_flag(env::var_os("CI").is_none())];
    };
    trials(&folder).unwrap_or_else(|error| vec![trial(name, || Err(error))])
}

fn trial(name: impl Into<String>, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}
