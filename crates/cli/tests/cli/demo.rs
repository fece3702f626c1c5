//! The first minute: the demo, and the shell's completions.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};

use crate::server::command;
use crate::{BIFRONS, stdout, trial};

pub fn trials() -> Vec<Trial> {
    vec![
        trial("demo::catches_the_jam_in_each_language", catches_the_jam),
        trial("demo::completions", completions),
    ]
}

fn catches_the_jam() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut demo = command(folder.path())
        .args(["demo", "--port", "0"])
        .env("TMPDIR", folder.path())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut link = String::new();
    BufReader::new(demo.stdout.take().context("a pipe")?).read_line(&mut link)?;
    let outcome = link.split_once("/#").context("the demo prints no address").and_then(|(url, _)| {
        let deadline = Instant::now() + Duration::from_secs(180);
        for query in [
            "SELECT road FROM speeds WHERE speed < usual_low AND window_end > now() - INTERVAL '5' MINUTE",
            "SELECT road FROM jams",
            "SELECT labels FROM scores WHERE value < -6",
        ] {
            while !stdout(command(folder.path()).args(["run", "--url", url, "--lang", "sql", "-e", query]))?
                .contains("bridge")
            {
                ensure!(Instant::now() < deadline, "{query} has not found the jam");
                std::thread::sleep(Duration::from_secs(2));
            }
        }
        Ok(())
    });
    kill_process(Pid::from_child(&demo), Signal::INT)?;
    ensure!(demo.wait()?.success() && folder.path().read_dir()?.count() == 0, "the demo has not cleaned up");
    outcome
}

fn completions() -> Result<()> {
    let script = format!(
        "source <('{BIFRONS}' completions bash); COMP_WORDS=(bifrons run --fol); COMP_CWORD=2; _bifrons bifrons --fol run; echo $COMPREPLY"
    );
    ensure!(stdout(Command::new("bash").args(["-c", &script]))? == "--follow\n");
    Ok(())
}
