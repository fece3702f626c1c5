//! Several servers in one consumer group, each on cores of its own.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use itertools::Itertools;
use serde_json::Value;

use crate::server::{self, Hosting, Server};

const JOIN_PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(next_help_heading = "A group")]
pub struct GroupFlags {
    /// Run this many members of a consumer group, in place of one server [default for scalability: 1,2]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u16).range(1..=256))]
    pub members: Vec<u16>,
    /// The cores of each member
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub cores: u16,
    /// Keep their stores under s3://BUCKET/PREFIX, and leave them there [default: a temporary folder]
    #[arg(long, value_name = "URL")]
    bucket: Option<PathBuf>,
}

impl GroupFlags {
    /// Members that are not yet started. Where there are too few cores, they share them.
    pub fn servers(&self, members: u16, hosting: &Hosting, pipeline: &str, id: &str) -> Result<Vec<Server>> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let mut cores = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).cycle();
        let mut data = self.bucket.as_ref().map(|bucket| bucket.join(id));
        let member = |_| {
            let own = cores.by_ref().take(self.cores.into()).join(",");
            let server =
                Server::member(hosting, pipeline, &format!("bifrons-bench-{id}"), data.as_deref(), &own)?;
            data.get_or_insert_with(|| server.store());
            Ok(server)
        };
        (0..members).map(member).collect()
    }
}

/// Returns once the members run all partitions, and have even shares of them.
pub fn await_balance(members: &mut [Server], partitions: usize) -> Result<()> {
    let (client, began) = (server::client()?, Instant::now());
    loop {
        let running = |member: &mut Server| -> Result<usize> {
            member.check()?;
            let status: Value =
                client.get(member.url("/ops/partitions")).send()?.error_for_status()?.json()?;
            let held = status["partitions"].as_array().into_iter().flatten();
            Ok(held.filter(|partition| partition["sources"][0]["is_subscribed"] == true).count())
        };
        let shares: Vec<_> = members.iter_mut().map(running).try_collect()?;
        if shares.iter().sum::<usize>() == partitions
            && shares.iter().all(|&own| own >= partitions / shares.len())
        {
            return Ok(());
        }
        ensure!(
            began.elapsed() < JOIN_PATIENCE,
            "the members do not share the partitions:\n{}",
            members[0].log()
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}
