//! `run`, `explain` and `load`: what they leave behind when things go wrong, and how they fit into a shell.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::{BIFRONS, stdout, trial};

const SUM: &str = "SELECT (SUM(?v) AS ?sum) FROM NAMED WINDOW <w> ON LOG <in> [START 0 END 9999] { WINDOW <w> { ?s ?p ?v } }";

pub fn trials() -> Vec<Trial> {
    type Test = fn(Folder) -> Result<()>;
    let tests: [(&str, Test); 9] = [
        ("a_slip_of_the_hand_loses_no_file", a_slip_of_the_hand_loses_no_file),
        ("a_bad_line_is_named_and_nothing_is_stored", a_bad_line_is_named_and_nothing_is_stored),
        ("a_killed_load_leaves_the_stream_as_it_was", a_killed_load_leaves_the_stream_as_it_was),
        ("a_file_is_loaded_once", a_file_is_loaded_once),
        ("an_input_hides_the_stored_stream", an_input_hides_the_stored_stream),
        ("a_store_keeps_graphs_and_replaces_them_by_name", a_store_keeps_graphs_and_replaces_them_by_name),
        ("relative_iris_resolve_against_their_files", relative_iris_resolve_against_their_files),
        ("a_failed_run_leaves_the_earlier_output", a_failed_run_leaves_the_earlier_output),
        ("a_closed_pipe_ends_a_run_quietly", a_closed_pipe_ends_a_run_quietly),
    ];
    tests
        .into_iter()
        .map(|(name, test)| trial(format!("commands::{name}"), move || test(Folder::new()?)))
        .collect()
}

/// A working folder with the files `one.nq` and `ten.nq`, each an event of that value.
struct Folder(TempDir);

impl Folder {
    fn new() -> Result<Self> {
        let folder = Self(tempfile::tempdir()?);
        folder.write("one.nq", "1000 <urn:s> <urn:p> \"1\" .\n")?;
        folder.write("ten.nq", "2000 <urn:s> <urn:p> \"10\" .\n")?;
        Ok(folder)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.0.path().join(name), text)?)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(BIFRONS);
        command.args(words.split(' ')).current_dir(&self.0);
        command
    }

    /// Whether the command succeeded, and its standard error.
    fn report(&self, words: &str) -> Result<(bool, String)> {
        let output = self.command(words).output()?;
        Ok((output.status.success(), String::from_utf8(output.stderr)?))
    }

    fn answer(&self, flags: &str, query: &str) -> Result<String> {
        let csv = stdout(self.command(&format!("run {flags} --format csv -e")).arg(query))?;
        Ok(csv.lines().skip(1).collect::<Vec<_>>().join(" "))
    }
}

fn a_bad_line_is_named_and_nothing_is_stored(folder: Folder) -> Result<()> {
    folder.write("bad.nq", "3000 <urn:s> <urn:p> \"100\" .\n4000 <urn:s> <urn:p> \"open .\n")?;
    stdout(&mut folder.command("load in one.nq --data store"))?;
    let (succeeded, message) = folder.report("load in ten.nq bad.nq --data store")?;
    ensure!(!succeeded && message.contains("bad.nq") && message.contains("line 2"), "{message}");
    assert_eq!(folder.answer("--data store", SUM)?, "1");

    let (succeeded, message) = folder.report("load in ten.nq bad.nq --data store --skip-bad")?;
    ensure!(succeeded && message.contains("Skipped 1 bad record"), "{message}");
    assert_eq!(folder.answer("--data store", SUM)?, "111");
    Ok(())
}

fn a_killed_load_leaves_the_stream_as_it_was(folder: Folder) -> Result<()> {
    stdout(&mut folder.command("load in one.nq --data store"))?;
    let mut load = folder.command("load in - --data store").stdin(Stdio::piped()).spawn()?;
    // Far more than a pipe holds, so the load is under way when this returns.
    load.stdin
        .as_mut()
        .context("piped")?
        .write_all("5000 <urn:s> <urn:p> \"7\" .\n".repeat(400_000).as_bytes())?;
    let (succeeded, message) = folder.report("load in ten.nq --data store")?;
    load.kill()?;
    load.wait()?;
    ensure!(!succeeded && message.contains("another writer"), "{message}");

    assert_eq!(folder.answer("--data store", SUM)?, "1");
    stdout(&mut folder.command("load in ten.nq --data store"))?;
    assert_eq!(folder.answer("--data store", SUM)?, "11");
    Ok(())
}

fn a_file_is_loaded_once(folder: Folder) -> Result<()> {
    stdout(&mut folder.command("load in one.nq --data store"))?;
    for (again, sum) in [("one.nq", "1"), ("*.nq", "11"), ("ten.nq one.nq", "11")] {
        let (succeeded, message) = folder.report(&format!("load in {again} --data store"))?;
        ensure!(succeeded && message.contains("Ignored one.nq"), "{message}");
        assert_eq!(folder.answer("--data store", SUM)?, sum);
    }
    Ok(())
}

fn an_input_hides_the_stored_stream(folder: Folder) -> Result<()> {
    stdout(&mut folder.command("load in one.nq --data store"))?;
    assert_eq!(folder.answer("--data store --input in=ten.nq", SUM)?, "10");
    assert_eq!(folder.answer("--input in=one.nq --input in=ten.nq", SUM)?, "11");
    assert_eq!(folder.answer("--data store", SUM)?, "1");
    Ok(())
}

fn a_store_keeps_graphs_and_replaces_them_by_name(folder: Folder) -> Result<()> {
    const ALL: &str = "SELECT ?g ?o { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } } ORDER BY ?g ?o";
    folder.write("a.ttl", "<urn:s> <urn:p> 1, 2 .")?;
    folder.write("b.ttl", "<urn:s> <urn:p> 2, 3 .")?;
    stdout(&mut folder.command("load --graph a.ttl --graph b.ttl --graph urn:g=a.ttl --data store"))?;
    assert_eq!(folder.answer("--data store", ALL)?, ",1 ,2 ,3 urn:g,1 urn:g,2");
    stdout(&mut folder.command("load --graph urn:g=b.ttl --data store"))?;
    assert_eq!(folder.answer("--data store", ALL)?, ",1 ,2 ,3 urn:g,2 urn:g,3");
    assert_eq!(folder.answer("--data store --graph a.ttl", ALL)?, ",1 ,2 urn:g,2 urn:g,3");
    Ok(())
}

fn relative_iris_resolve_against_their_files(folder: Folder) -> Result<()> {
    folder.write("data.ttl", "<road> <speed> 52 .")?;
    folder.write("query.rq", "SELECT ?v { <road> <speed> ?v }")?;
    assert_eq!(stdout(&mut folder.command("run query.rq --graph data.ttl --format jsonl"))?, "{\"v\":52}\n");
    Ok(())
}

fn a_failed_run_leaves_the_earlier_output(folder: Folder) -> Result<()> {
    stdout(&mut folder.command("load in one.nq --data store"))?;
    stdout(folder.command("run --data store --output sum.jsonl -e").arg(SUM))?;
    let segment = glob::glob(&format!("{}/store/**/*.parquet", folder.0.path().display()))?
        .next()
        .context("a segment")??;
    fs::write(&segment, vec![0; segment.metadata()?.len() as usize])?;

    let output = folder.command("run --data store --output sum.jsonl -e").arg(SUM).output()?;
    let message = String::from_utf8(output.stderr)?;
    ensure!(
        !output.status.success()
            && message.contains(&*segment.file_name().context("a name")?.to_string_lossy()),
        "{message}"
    );
    assert_eq!(fs::read_to_string(folder.0.path().join("sum.jsonl"))?, "{\"sum\":1}\n");
    Ok(())
}

fn a_closed_pipe_ends_a_run_quietly(folder: Folder) -> Result<()> {
    const ENDLESS: &str =
        "ASK FROM NAMED WINDOW <w> ON STREAM <in> [RANGE 1 STEP 1] { WINDOW <w> { ?s ?p ?o } }";
    let mut command = folder.command("run --input in=one.nq --to 2100-01-01T00:00:00Z --format jsonl -e");
    let mut run = command.arg(ENDLESS).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    run.stdout.take().context("piped")?.read_exact(&mut [0; 100])?;
    let output = run.wait_with_output()?;
    ensure!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    Ok(())
}

fn a_slip_of_the_hand_loses_no_file(folder: Folder) -> Result<()> {
    for (words, cause) in [
        ("run -e CONSTRUCT{}{} --input in=*.nq --output one.nq", "is an input"),
        ("run -e ASK{} --output answer.csv.gz", "cannot write a .gz"),
        ("load one.nq ten.nq --data store", "name comes first"),
    ] {
        let (succeeded, message) = folder.report(words)?;
        ensure!(!succeeded && message.contains(cause), "{message}");
    }
    assert_eq!(folder.answer("--input in=*.nq", SUM)?, "11");
    Ok(())
}
