//! What goes wrong ends in an error that names the cause, and what is interrupted is cancelled.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bifrons::cluster::{Cluster, Job, Output};
use bifrons::{Bounds, Language, QueryOptions, Store};
use bifrons_ballista::Client;
use futures::stream::BoxStream;
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};

use crate::division::{GRAIN, fill};
use crate::rig::{Process, Rig};
use crate::{CLUSTER, bifrons, project, trial, trial_needing};

pub fn trials() -> Vec<Trial> {
    vec![
        trial("mistakes::no_scheduler", no_scheduler),
        trial("mistakes::no_executor", no_executor),
        trial("mistakes::of_a_job", of_a_job),
        trial("mistakes::a_port_that_is_taken", a_port_that_is_taken),
        trial("mistakes::the_scheduler_dies", the_scheduler_dies),
        trial("mistakes::only_loopback_by_default", only_loopback_by_default),
        trial_needing("mistakes::ctrl_c_cancels_the_job", bifrons(), ctrl_c_cancels_the_job),
    ]
}

fn fails(cluster: &dyn Cluster, store: &Store, text: &str, words: &str) -> Result<()> {
    let query = store.prepare_in(Language::Sql, text, &QueryOptions::default())?;
    let error =
        query.run_on(cluster, Bounds::default(), GRAIN)?.find_map(Result::err).context("it has succeeded")?;
    ensure!(error.to_string().starts_with(words), "`{words}` does not begin: {error}");
    Ok(())
}

fn no_scheduler() -> Result<()> {
    // The port of a connection is one on which nothing can listen meanwhile.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let connection = TcpStream::connect(listener.local_addr()?)?;
    for (address, words) in [
        (connection.local_addr()?, "cannot reach a scheduler at ADDRESS: Connection refused"),
        (listener.local_addr()?, "ADDRESS has not taken the job"),
    ] {
        let client = Client::new(address.to_string().parse().map_err(anyhow::Error::msg)?);
        fails(&client, &Store::scratch(), "SELECT 1", &words.replace("ADDRESS", &address.to_string()))?;
    }
    Ok(())
}

fn no_executor() -> Result<()> {
    let rig = Rig::start()?;
    fails(
        &rig.client()?,
        &Store::scratch(),
        "SELECT 1",
        &format!("the scheduler at {} has no executor", rig.address),
    )?;
    rig.scheduler.says("Job cancelled").map(drop)
}

/// The client of another version.
struct Older(Client);

impl Cluster for Older {
    fn run(&self, job: Job) -> BoxStream<'static, bifrons::Result<Output>> {
        self.0.run(Job { brief: b"bifrons 0.0.1\nother bytes"[..].into(), ..job })
    }
}

fn of_a_job() -> Result<()> {
    let (rig, folder) = (Rig::start()?, tempfile::tempdir()?);
    let (_executor, client, path) = (rig.executor()?, rig.client()?, folder.path().join("store"));
    fill(&Store::open(&path)?)?;
    let store = Store::open_read_only(&path)?;
    let version = env!("CARGO_PKG_VERSION");
    let mismatch =
        format!("an executor has failed: it is bifrons {version}, and the client is bifrons 0.0.1");
    fails(&Older(rig.client()?), &store, "SELECT 1", &mismatch)?;
    fails(&client, &store, "SELECT 1 % v FROM t", "division by zero; `x / nullif(y, 0)`")?;
    std::fs::rename(&path, folder.path().join("elsewhere"))?;
    let unseen = format!("an executor has failed: there is no store at {} on its machine", path.display());
    fails(&client, &store, "SELECT * FROM names", &unseen)
}

fn a_port_that_is_taken() -> Result<()> {
    let rig = Rig::start()?;
    let port = rig.address.rsplit(':').next().context("a port")?;
    for role in [&["scheduler"][..], &["executor", "--scheduler", &rig.address]] {
        let mut process = Process::start(Command::new(CLUSTER).args(role).args(["--port", port]))?;
        process.says(&format!("cannot listen on port {port} of 127.0.0.1"))?;
        assert_eq!(process.child.wait()?.code(), Some(1));
    }
    Ok(())
}

fn the_scheduler_dies() -> Result<()> {
    let rig = Rig::start()?;
    let ((mut executor, gate), client) = (rig.gated_executor(0)?, rig.client()?);
    let query = Store::scratch().prepare_in(Language::Sql, "SELECT 1", &QueryOptions::default())?;
    let mut rows = query.run_on(&client, Bounds::default(), GRAIN)?;
    gate.wait()?;
    let Rig { scheduler, address, .. } = rig;
    drop(scheduler);
    let error = rows.find_map(Result::err).context("it has succeeded")?.to_string();
    ensure!(error.contains(&address), "{error}");
    executor.says("is gone")?;
    assert_eq!(executor.child.wait()?.code(), Some(1));
    Ok(())
}

fn only_loopback_by_default() -> Result<()> {
    let rig = Rig::start()?;
    let mut command = Command::new(CLUSTER);
    let folder = tempfile::tempdir()?;
    command
        .args(["executor", "--scheduler", &rig.address, "--log-level=info", "--work-dir"])
        .arg(folder.path());
    let executor = Process::start(&mut command)?;
    let control = executor.says("Grpc Server listening on ")?;
    for address in [&rig.address, &control, &executor.says("flight server listening on: ")?] {
        ensure!(address.starts_with("127.0.0.1:"), "{address} is not loopback");
    }
    Ok(())
}

fn ctrl_c_cancels_the_job(bifrons: PathBuf) -> Result<()> {
    let (rig, folder) = (Rig::start()?, tempfile::tempdir()?);
    let (_executor, gate) = rig.gated_executor(0)?;
    let mut command = Command::new(bifrons);
    command.args([
        "run",
        "examples/slowdown.sql",
        "--input=traffic=examples/traffic.csv",
        "--cluster",
        &rig.address,
    ]);
    command.arg("--output").arg(folder.path().join("slow.csv")).current_dir(project()).stdout(Stdio::null());
    let mut client = Process::start(&mut command)?;
    gate.wait()?;
    kill_process(Pid::from_child(&client.child), Signal::INT)?;
    rig.scheduler.says("Job cancelled")?;
    assert_eq!(client.child.wait()?.code(), Some(1));
    ensure!(!folder.path().join("slow.csv").exists(), "half a result was kept");
    Ok(())
}
