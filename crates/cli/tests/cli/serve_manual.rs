//! The examples of the server's manual, against a real server.
//!
//! The `sh` and `python` blocks of a page run in order, and none may be refused. A block that directly follows
//! one is what it prints. The server starts with the page's `toml` block as its configuration.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;

use crate::manual::{matches, trimmed};
use crate::server::Server;
use crate::{BIFRONS, project, stdout, trial, trial_needing};

pub fn trials() -> Vec<Trial> {
    let clients = stdout(Command::new("sh").args(["-c", "curl --version && python3 -c 'import websockets'"]));
    let clients = clients.context("install curl, and Python's websockets");
    vec![
        trial("serve_manual::server.md", || check("server.md")),
        trial_needing("serve_manual::api.md", clients, |_| check("api.md")),
        trial_needing("serve_manual::prometheus.md", crate::mqtt_broker::program("curl"), |_| {
            check("prometheus.md")
        }),
    ]
}

fn check(page: &str) -> Result<()> {
    let (page, folder) = (fs::read_to_string(project().join("docs").join(page))?, tempfile::tempdir()?);
    // Prose and blocks alternate.
    let parts: Vec<_> = page.split("\n```").collect();
    let block = |index: usize| parts.get(index).and_then(|block| block.split_once('\n'));
    stdout(Command::new("cp").arg("-r").arg(project().join("examples")).arg(folder.path()))?;
    if let Some(config) = parts.iter().find_map(|part| part.strip_prefix("toml\n")) {
        fs::write(folder.path().join("bifrons.toml"), config)?;
    }
    let server = Server::start_in(folder, &[]);
    let path =
        format!("{}:{}", Path::new(BIFRONS).parent().context("a folder")?.display(), env::var("PATH")?);
    for index in (1..parts.len()).step_by(2) {
        let Some((language @ ("sh" | "python"), script)) = block(index) else { continue };
        let script = script.replace("localhost:8080", server.url.trim_start_matches("http://"));
        let mut command = Command::new(if language == "sh" { "sh" } else { "python3" });
        command.args(["-c", &if language == "sh" { format!("exec 2>&1\n{script}") } else { script.clone() }]);
        let printed = stdout(command.env("PATH", &path).env("no_proxy", "*").current_dir(server.path("")))?;
        let expected =
            block(index + 2).filter(|(language, _)| parts[index + 1].is_empty() && *language != "sh");
        let is_right = match expected {
            Some((_, expected)) => matches(&trimmed(expected.lines()), &trimmed(printed.lines())),
            None => !printed.contains("\"error\""),
        };
        ensure!(is_right, "{script}\nprinted\n{printed}");
    }
    Ok(())
}
