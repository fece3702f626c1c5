//! Records the commit, the branch and the compiler that reports name. Outside a checkout the first two are `unknown`.

use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn git(arguments: &[&str]) -> Option<String> {
    output("git", &[&["--no-optional-locks"], arguments].concat())
}

fn commit() -> Option<String> {
    // An unpacked crate may lie inside some other repository.
    git(&["ls-files", "--error-unmatch", "../../Cargo.toml"])?;
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    println!("cargo::rerun-if-changed=..");
    let changed = !git(&["status", "--porcelain", "--untracked-files=no"])?.is_empty();
    Some(git(&["rev-parse", "--short=12", "HEAD"])? + if changed { "-dirty" } else { "" })
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = commit();
    let branch = commit.as_ref().and_then(|_| git(&["rev-parse", "--abbrev-ref", "HEAD"]));
    let compiler = std::env::var("RUSTC").ok().and_then(|rustc| output(&rustc, &["--version"]));
    for (name, value) in [("COMMIT", commit), ("BRANCH", branch), ("RUSTC", compiler)] {
        println!("cargo::rustc-env=BIFRONS_{name}={}", value.as_deref().unwrap_or("unknown"));
    }
}
