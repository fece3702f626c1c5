//! Live operation, on a clock that the tests drive.

mod agreement;
mod alerts;
mod control;
mod duckdb;
mod history;
mod pipelines;
pub mod processes;
mod reading;
mod retention;
pub mod rig;
mod sql;
mod tables;
mod time;

use libtest_mimic::Trial;

use crate::script::Case;

macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        vec![$(crate::trial(concat!(module_path!(), "::", stringify!($test)).replace("library::", ""), $test)),*]
    };
}
use trials;

pub fn all(scripts: &[Case]) -> Vec<Trial> {
    let modules = [
        alerts::trials,
        control::trials,
        duckdb::trials,
        history::trials,
        processes::trials,
        reading::trials,
        retention::trials,
        pipelines::trials,
        sql::trials,
        tables::trials,
        time::trials,
    ];
    modules.into_iter().flat_map(|trials| trials()).chain(agreement::trials(scripts)).collect()
}
