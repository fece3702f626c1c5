//! Drives `bifrons-bench` as a user would, against real servers that each test starts on a free loopback
//! port. A test whose programs are absent is ignored, or fails when `CI` is set.

mod docs;
mod janus;
mod osp;
mod sidekiq;
mod sidekiq_safety;
mod sidekiq_wire;
mod suite;
mod support;
mod tcp;

use libtest_mimic::{Arguments, Trial};

/// A name, the programs that the test needs or the variables that name them, and the test.
type Test = (&'static str, &'static [&'static str], fn());

/// Lists tests, each with the programs that it needs.
macro_rules! tests {
    ($($test:ident $(: $($program:literal),+)?;)+) => {
        pub const TESTS: &[crate::Test] = &[$((stringify!($test), &[$($($program),+)?], $test)),+];
    };
}
use tests;

fn main() {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside = std::path::Path::new(env!("CARGO_BIN_EXE_bifrons-bench")).parent().map(Into::into);
    let is_installed = |program: &&str| match program.strip_prefix('$') {
        Some(variable) => std::env::var_os(variable).is_some(),
        None => {
            std::env::split_paths(&path).chain(beside.clone()).any(|folder| folder.join(program).is_file())
        }
    };
    let groups = [
        ("docs", docs::TESTS),
        ("janus", janus::TESTS),
        ("osp", osp::TESTS),
        ("suite", suite::TESTS),
        ("tcp", tcp::TESTS),
        ("sidekiq", sidekiq::TESTS),
        ("sidekiq", sidekiq_safety::TESTS),
        ("sidekiq", sidekiq_wire::TESTS),
    ];
    let mut trials = Vec::new();
    for (group, tests) in groups {
        for &(name, programs, test) in tests {
            let absent = !programs.iter().all(is_installed);
            let run = move || {
                if absent {
                    Err(format!("needs {}", programs.join(" and ")).into())
                } else {
                    test();
                    Ok(())
                }
            };
            trials.push(
                Trial::test(format!("{group}::{name}"), run)
                    .with_ignored_flag(absent && std::env::var_os("CI").is_none()),
            );
        }
    }
    let mut arguments = Arguments::from_args();
    // The tests mostly wait, so more of them can run than there are cores.
    arguments.test_threads.get_or_insert(6);
    libtest_mimic::run(&arguments, trials).exit();
}
