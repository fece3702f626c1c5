//! Tests of the log through its public API and its files.

mod bucket;
mod commits;
mod damage;
mod format;
mod model;
mod processes;
mod reading;
#[path = "../../../cli/tests/cli/s3.rs"]
mod s3;
mod sharing;
mod support;
mod widening;

use libtest_mimic::Arguments;

fn main() {
    if processes::run_as_child() {
        return;
    }
    let trials = [
        bucket::trials(),
        commits::trials(),
        damage::trials(),
        format::trials(),
        model::trials(),
        processes::trials(),
        reading::trials(),
        sharing::trials(),
        widening::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
