//! Executors read a store in a bucket by themselves.

use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::Trial;

use crate::rig::Rig;
use crate::s3::{self, S3};
use crate::{bifrons, stdout, trial_needing};

const EVENTS: usize = 100_000;

pub fn trials() -> Vec<Trial> {
    let needed = if s3::is_installed() { bifrons() } else { Err(anyhow!("install SeaweedFS")) };
    vec![trial_needing("bucket::is_read_by_executors", needed, |bifrons| {
        let (s3, folder, mut rig) = (S3::start(), tempfile::tempdir()?, Rig::start()?);
        let lines: String =
            (0..EVENTS).map(|event| format!("{},{}\n", 1_700_000_000 + event, event % 7)).collect();
        std::fs::write(folder.path().join("t.csv"), format!("time,value\n{lines}"))?;
        let run = |arguments: &[&str]| -> Result<String> {
            let mut command = Command::new(&bifrons);
            command.args(arguments).args(["--data", &s3.url("store"), "--local-dir=client"]);
            stdout(command.envs(s3.env()).current_dir(&folder))
        };
        run(&["load", "t", "t.csv"])?;

        let cache = folder.path().join("executor");
        rig.env = [s3.env(), vec![("XDG_CACHE_HOME", cache.display().to_string())]].concat();
        let _executor = rig.executor()?;
        let query = "SELECT count(value) AS n, sum(value) AS total FROM t";
        let rows = run(&["run", "--lang=sql", "-e", query, "--format=csv", "--cluster", &rig.address])?;
        let total: usize = (0..EVENTS).map(|event| event % 7).sum();
        assert_eq!(rows.lines().collect::<Vec<_>>(), ["n,total", &format!("{EVENTS},{total}")]);
        ensure!(cache.join("bifrons/pieces").is_dir(), "the executor has fetched nothing");
        Ok(())
    })]
}
