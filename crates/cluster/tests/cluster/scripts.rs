//! The library's scripts give their rows on a cluster.

use anyhow::{Context, Result};
use bifrons::Store;
use libtest_mimic::Trial;

use crate::rig::Rig;
use crate::script::{self, Case, GRAINS};
use crate::{project, trial};

const CASES_AT_ONCE: usize = 4;

pub fn trials() -> Vec<Trial> {
    vec![
        trial("scripts::on_two_executors", || {
            let rig = Rig::start()?;
            let _executors = [rig.executor()?, rig.executor()?];
            check_all(&rig, 0)
        }),
        trial("scripts::with_an_executor_killed", || {
            let rig = Rig::start()?;
            rig.with_a_kill(40, || check_all(&rig, 1))
        }),
    ]
}

/// Runs every case over a store on disk, at one of the grains.
fn check_all(rig: &Rig, grain: usize) -> Result<()> {
    let (client, mut cases) = (rig.client()?, Vec::new());
    for path in glob::glob(&format!("{}/crates/bifrons/tests/scripts/*.script", project().display()))? {
        cases.extend(script::read(&path?)?);
    }
    let check = |case: &Case| {
        let folder = tempfile::tempdir()?;
        case.load(&Store::open(&folder)?)?;
        case.check(&Store::open_read_only(&folder)?, |query| {
            query.run_on(&client, case.bounds, GRAINS[grain])
        })
    };
    let check =
        |cases: &[Case]| cases.iter().try_for_each(|case| check(case).with_context(|| case.name.clone()));
    std::thread::scope(|scope| {
        let shares = cases.chunks(cases.len().div_ceil(CASES_AT_ONCE));
        let threads: Vec<_> = shares.map(|cases| scope.spawn(|| check(cases))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no case panics"))
    })
}
