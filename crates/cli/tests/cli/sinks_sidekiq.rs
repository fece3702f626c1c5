//! The Sidekiq sink, with a real Redis and Ruby's own Sidekiq.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::kafka_cluster::serve_pipeline;
use crate::mqtt_broker::{folder_with, program, serve, sum_query};
use crate::mqtt_safety::assert_no_secret;
use crate::server::{Process, eventually};
use crate::sinks::{SLOW, close_windows, revise};
use crate::{stdout, trial_needing};

const WORKER: &str = r#"
require "sidekiq"

class SlowRoadJob
  include Sidekiq::Worker

  def perform(row)
    Sidekiq.redis { |redis| redis.rpush("performed", row.values.join(" at ").to_json) }
  end
end
"#;

pub fn trials() -> Vec<Trial> {
    let with_ruby = program("redis-server").and(program("sidekiq"));
    vec![
        trial_needing("sinks::ruby_performs_one_job_for_each_instant_and_group", with_ruby, |_| ruby()),
        trial_needing("sinks::no_job_is_lost_or_enqueued_twice", program("redis-server"), |_| once()),
    ]
}

struct Redis {
    url: String,
    folder: TempDir,
    _process: Process,
}

impl Redis {
    fn start() -> Self {
        eventually("Redis to get a port", || {
            let port = TcpListener::bind("127.0.0.1:0").ok()?.local_addr().ok()?.port().to_string();
            let folder = folder_with(&[("worker.rb", WORKER)]);
            let (mut command, log) = (Command::new("redis-server"), folder.path().join("log"));
            command.args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--requirepass", "s3cret"]);
            let mut process =
                Process(command.current_dir(&folder).stdout(File::create(&log).ok()?).spawn().ok()?);
            let is_up = eventually("Redis to listen", || {
                let has_ended = process.0.try_wait().unwrap().is_some();
                (has_ended || fs::read_to_string(&log).ok()?.contains("Ready to accept"))
                    .then_some(!has_ended)
            });
            is_up.then(|| Self {
                url: format!("redis://:s3cret@127.0.0.1:{port}/2"),
                folder,
                _process: process,
            })
        })
    }

    fn query<T: redis::FromRedisValue>(&self, line: &str) -> Result<T> {
        let mut connection = redis::Client::open(&*self.url)?.get_connection()?;
        Ok(redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut connection)?)
    }

    /// A list of JSON values.
    fn list(&self, key: &str) -> Vec<Value> {
        let items: Vec<String> = self.query(&format!("LRANGE {key} 0 -1")).unwrap();
        items.iter().map(|item| serde_json::from_str(item).unwrap()).collect()
    }
}

fn ruby() -> Result<()> {
    let redis = Redis::start();
    let server = serve_pipeline(&format!(
        "{SLOW} CREATE SINK jobs FROM slow WITH (target = '{}', class = 'SlowRoadJob', queue = 'roads', retry = '3');",
        redis.url
    ));
    revise(&server);
    server.await_seq(4);
    assert_eq!(redis.query::<Vec<String>>("SMEMBERS queues")?, ["roads"]);
    assert_eq!(
        redis.list("queue:roads").iter().map(|job| job["retry"].clone()).collect::<Value>(),
        json!([3, 3])
    );

    let mut sidekiq = Command::new("sidekiq");
    sidekiq.args(["-r", "./worker.rb", "-q", "roads", "-c", "1"]).current_dir(&redis.folder);
    sidekiq.env("REDIS_URL", &redis.url).env_remove("REDIS_PROVIDER");
    let _sidekiq = Process(sidekiq.stdout(File::create(redis.folder.path().join("sidekiq.log"))?).spawn()?);
    let performed =
        eventually("Ruby to perform the jobs", || Some(redis.list("performed")).filter(|all| all.len() == 2));
    assert_eq!(performed, ["a at 10.0", "b at 5.0"]);
    assert_no_secret(&server);
    Ok(())
}

/// A copy of the store from before the jobs were taken is what a crash just after that leaves.
fn once() -> Result<()> {
    let redis = Redis::start();
    redis.query::<()>("CONFIG SET maxmemory 1")?;
    let mut server = serve(&format!("[sinks.jobs]\nquery = 'q'\ntarget = '{}'\nclass = 'SumJob'", redis.url));
    server.run_query("q", &sum_query("heat"));
    close_windows(&server, 0..1500);
    server.await_error("sinks", "takes no jobs");
    assert_no_secret(&server);
    server.kill();
    stdout(Command::new("cp").args(["-r", "store", "copy"]).current_dir(server.path("")))?;

    redis.query::<()>("CONFIG SET maxmemory 0")?;
    server.restart();
    server.await_seq(1500);
    server.kill();
    fs::remove_dir_all(server.path("store"))?;
    fs::rename(server.path("copy"), server.path("store"))?;
    server.restart();
    server.await_seq(1500);
    redis.query::<()>("CLIENT KILL TYPE normal")?;
    close_windows(&server, 1500..1510);
    server.await_seq(1510);

    let jobs = redis.list("queue:default");
    assert_eq!(
        jobs.iter().rev().map(|job| job["args"][0]["sum"].clone()).collect::<Value>(),
        Value::from_iter(0..1510)
    );
    let ids: std::collections::BTreeSet<_> = jobs.iter().filter_map(|job| job["jid"].as_str()).collect();
    assert!(ids.len() == 1510 && ids.iter().all(|id| id.len() == 24));
    Ok(())
}
