//! The readers and writers, through their public API.
//!
//! `BIFRONS_SUITES` names the folder that holds `w3c`. Without it the W3C suites are ignored, or fail if `CI`
//! is set.

/// Makes a trial of each function. One that is not listed is reported as dead code.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("formats::");
            vec![$(libtest_mimic::Trial::test(format!("{module}::{}", stringify!($test)), || {
                $test();
                Ok(())
            })),*]
        }
    };
}

mod documents;
mod files;
mod generated;
mod lines;
mod support;
mod tables;
mod w3c;
mod writers;

fn main() -> std::process::ExitCode {
    let modules = [
        documents::trials,
        files::trials,
        generated::trials,
        lines::trials,
        tables::trials,
        w3c::trials,
        writers::trials,
    ];
    let trials = modules.into_iter().flat_map(|trials| trials()).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
