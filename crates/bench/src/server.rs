//! `bifrons serve` as a child process that runs one pipeline, on a free loopback port and a store of its own.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::Client;
use tempfile::TempDir;

use crate::interrupts;
use crate::programs::Product;

const START_PATIENCE: Duration = Duration::from_secs(120);

/// How the server is run.
#[derive(clap::Args)]
#[command(next_help_heading = "Bifrons")]
pub struct Hosting {
    #[command(flatten)]
    product: Product,
    /// Each run keeps its store in a folder in here, and deletes it [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

/// Ends with its owner, and takes its store along.
pub struct Server {
    command: Command,
    process: Option<Child>,
    address: SocketAddr,
    folder: TempDir,
}

impl Server {
    /// A server that is not yet started.
    pub fn new(hosting: &Hosting, pipeline: &str) -> Result<Self> {
        Self::run_by(Command::new(hosting.product.path()), hosting, pipeline, None)
    }

    /// The same for a member of `group`, which runs only on the listed `cores`. Without `data`, that is its own store.
    pub fn member(
        hosting: &Hosting,
        pipeline: &str,
        group: &str,
        data: Option<&Path>,
        cores: &str,
    ) -> Result<Self> {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", cores]).arg(hosting.product.path());
        let mut server = Self::run_by(command, hosting, pipeline, data)?;
        server.command.args(["--group", group, "--local-dir"]).arg(server.folder.path().join("local"));
        Ok(server)
    }

    fn run_by(mut command: Command, hosting: &Hosting, pipeline: &str, data: Option<&Path>) -> Result<Self> {
        let parent = hosting.data.clone().unwrap_or_else(std::env::temp_dir);
        let folder = TempDir::with_prefix_in("bifrons-bench-", &parent)?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        fs::write(folder.path().join("pipeline.sql"), pipeline)?;
        let log = File::create(log(folder.path()))?;
        command
            .arg("serve")
            .arg(folder.path().join("pipeline.sql"))
            .arg("--data")
            .arg(data.unwrap_or(&store(folder.path())));
        command.arg(format!("--host={}", address.ip())).arg(format!("--port={}", address.port()));
        command.env_remove("BIFRONS_TOKEN").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Self { command, process: None, address, folder })
    }

    /// For more arguments and variables.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    pub fn store(&self) -> PathBuf {
        store(self.folder.path())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Returns the id of the process once it listens. A second start resumes from the store.
    pub fn start(&mut self) -> Result<u32> {
        let program = self.command.get_program().display().to_string();
        let process =
            self.command.spawn().with_context(|| format!("cannot run {program}; name it with --bifrons"))?;
        let (id, began) = (self.process.insert(process).id(), Instant::now());
        while TcpStream::connect(self.address).is_err() {
            self.check()?;
            ensure!(began.elapsed() < START_PATIENCE, "{program} does not begin to listen");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(id)
    }

    /// Fails with the server's last words if it has ended by itself, and also after Ctrl-C.
    pub fn check(&mut self) -> Result<()> {
        interrupts::check()?;
        if let Some(status) = self.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
            bail!("the server has ended ({status}):\n{}", self.log().trim_end());
        }
        Ok(())
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(log(self.folder.path())).unwrap_or_default()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A client for servers on this machine, which waits for as long as they take.
pub fn client() -> Result<Client> {
    #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Client::builder().no_proxy().timeout(None).build()?)
}

fn store(folder: &Path) -> PathBuf {
    folder.join("store")
}

fn log(folder: &Path) -> PathBuf {
    folder.join("server.log")
}
