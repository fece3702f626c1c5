//! The examples in the README and the manual.
//!
//! The `console` blocks of a page run in order, in a folder that has a copy of `examples`. A line that begins
//! with `$ ` is a command, which goes on while it ends in `\` or has an open `'`. The lines after it are what it
//! prints, and `…` stands for any number of lines. Each `sparql`, `sql` and `promql` block must be valid in
//! its language. A block of PromQL may have one query on each line.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use bifrons::pipeline::Pipeline;
use bifrons::{Language, QueryOptions};
use libtest_mimic::Trial;

use crate::{BIFRONS, project, stdout, trial};

/// How the README runs the binary before it is installed.
const FROM_SOURCE: &str = "cargo run --release --bin bifrons --";

pub fn trials() -> Result<Vec<Trial>> {
    let pages = fs::read_dir(project().join("docs"))?.map(|entry| Ok(entry?.path()));
    let mut trials = Vec::new();
    for page in pages.chain([Result::<_>::Ok(project().join("README.md"))]) {
        let page = page?;
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let text = fs::read_to_string(&page)?;
        if ["console", "sparql", "sql", "promql"]
            .iter()
            .any(|language| blocks(&text, language).next().is_some())
        {
            trials.push(trial(
                format!("manual::{}", page.file_name().context("a name")?.display()),
                move || check(&text),
            ));
        }
    }
    Ok(trials)
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("\n```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn check(page: &str) -> Result<()> {
    let check_query = |language, query: &str| {
        bifrons::check_syntax(language, query, &QueryOptions::default()).with_context(|| query.to_owned())
    };
    blocks(page, "sparql").try_for_each(|query| check_query(Language::Sparql, query))?;
    for block in blocks(page, "promql").filter(|block| check_query(Language::Promql, block).is_err()) {
        trimmed(block.lines()).into_iter().try_for_each(|query| check_query(Language::Promql, query))?;
    }
    for script in blocks(page, "sql") {
        Pipeline::parse(script, Path::new("")).with_context(|| script.to_owned())?;
    }
    let folder = tempfile::tempdir()?;
    stdout(Command::new("cp").arg("-r").arg(project().join("examples")).arg(folder.path()))?;
    let binaries = Path::new(BIFRONS).parent().context("a folder")?.to_owned();
    let path = env::join_paths(
        [binaries].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
    )?;
    for block in blocks(page, "console") {
        for step in format!("\n{block}").split("\n$ ").skip(1) {
            let (mut lines, mut command) = (step.lines(), String::new());
            while command.is_empty() || command.ends_with("\\\n") || command.matches('\'').count() % 2 == 1 {
                command += &format!("{}\n", lines.next().context("a command does not end")?);
            }
            let script = format!("exec 2>&1\n{}", command.replace(FROM_SOURCE, "bifrons"));
            let output = Command::new("sh")
                .args(["-c", &script])
                .env("PATH", &path)
                .env("NO_COLOR", "1")
                .current_dir(&folder)
                .output()?;
            let printed = String::from_utf8(output.stdout)?;
            let (expected, actual) = (trimmed(lines), trimmed(printed.lines()));
            ensure!(matches(&expected, &actual), "{command}printed\n{printed}");
        }
    }
    Ok(())
}

pub fn trimmed<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    lines.map(str::trim_end).filter(|line| !line.is_empty()).collect()
}

pub fn matches(expected: &[&str], actual: &[&str]) -> bool {
    match expected {
        [] => actual.is_empty(),
        ["…", rest @ ..] => (0..=actual.len()).any(|skipped| matches(rest, &actual[skipped..])),
        [line, rest @ ..] => actual.first() == Some(line) && matches(rest, &actual[1..]),
    }
}
