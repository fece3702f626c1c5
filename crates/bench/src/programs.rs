//! The other programs that benchmarks run: Bifrons itself, the scripts of the checkout, and the peers that those get.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Where the scripts are, and where they keep what they make.
#[derive(clap::Args)]
#[command(next_help_heading = "Peers")]
pub struct Checkout {
    /// The source of Bifrons, whose benchmarks/ has the peers [default: the one that this program was built from]
    #[arg(long, value_name = "DIR", env = "BIFRONS_CHECKOUT")]
    checkout: Option<PathBuf>,
    /// Keeps built peers and generated data between runs [default: data/ in the checkout]
    #[arg(long, value_name = "DIR", env = "BIFRONS_WORK")]
    work: Option<PathBuf>,
}

impl Checkout {
    fn root(&self) -> PathBuf {
        self.checkout.clone().unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))
    }

    /// A file of `benchmarks/`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.root().join("benchmarks").join(name)
    }

    /// The command that runs a script there.
    pub fn script(&self, name: &str) -> Result<Command> {
        let script = self.file(name);
        ensure!(
            script.is_file(),
            "there is no {}; name the source of Bifrons with --checkout",
            script.display()
        );
        let mut command = Command::new("python3");
        command.arg(script).arg("--work").arg(self.work.clone().unwrap_or_else(|| self.root().join("data")));
        Ok(command)
    }

    /// The program of a peer, which takes some minutes to build the first time.
    pub fn peer(&self, name: &str) -> Result<PathBuf> {
        let path = output_of(self.script("get_peer.py")?.arg(name).stderr(Stdio::inherit()))?;
        Ok(path.trim_end().into())
    }
}

/// The standard output of a program, which must succeed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} has failed ({})\n{}", output.status, errors.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The program under test.
#[derive(clap::Args)]
pub struct Product {
    /// The `bifrons` program [default: the one beside this program, else on the PATH]
    #[arg(long, value_name = "PATH", env = "BIFRONS_PROGRAM")]
    bifrons: Option<PathBuf>,
}

impl Product {
    pub fn path(&self) -> PathBuf {
        let beside =
            || Some(std::env::current_exe().ok()?.with_file_name("bifrons")).filter(|path| path.is_file());
        self.bifrons.clone().or_else(beside).unwrap_or_else(|| "bifrons".into())
    }
}
