//! What someone needs to repeat a run: the machine, the commit and the command.

use std::fmt;

use chrono::{SecondsFormat, Utc};
use serde::Serialize;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::redact;

/// Where, when and how a benchmark ran.
#[derive(Clone, Debug, Serialize)]
pub struct Metadata {
    /// When it started, in RFC 3339.
    pub timestamp: String,
    /// The version of the benchmark.
    pub version: &'static str,
    /// The commit that it was built from.
    pub commit: String,
    /// `release`, or `debug` for a build whose speed means nothing.
    pub build: &'static str,
    /// The command line, quoted for a shell, with passwords masked.
    pub command: String,
    /// The machine that generated the load.
    pub machine: Machine,
}

/// The hardware and the system.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Machine {
    /// The processor's model.
    pub cpu: String,
    /// The hardware threads that this process may use.
    pub cores: usize,
    /// Installed memory.
    pub memory_bytes: u64,
    /// The operating system.
    pub os: String,
    /// Its kernel.
    pub kernel: String,
    /// The instruction set.
    pub architecture: &'static str,
}

impl Metadata {
    /// Describes this machine, now, running `arguments` with a program built from `commit`.
    pub fn collect(commit: &str, arguments: &[String]) -> Self {
        let words: Vec<_> = redact::arguments(arguments).iter().map(|word| shell_word(word)).collect();
        Self {
            timestamp: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            version: env!("CARGO_PKG_VERSION"),
            commit: commit.to_owned(),
            build: if cfg!(debug_assertions) { "debug" } else { "release" },
            command: words.join(" "),
            machine: Machine::describe(),
        }
    }

    pub(super) fn fields(&self) -> [(&'static str, String); 5] {
        [
            ("timestamp", self.timestamp.clone()),
            ("machine", self.machine.to_string()),
            ("version", format!("{} ({})", self.version, self.build)),
            ("commit", self.commit.clone()),
            ("command", self.command.clone()),
        ]
    }
}

fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:,=@+%".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

impl Machine {
    fn describe() -> Self {
        let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system =
            System::new_with_specifics(wanted.with_memory(MemoryRefreshKind::nothing().with_ram())).ok();
        let cpu = system.as_ref().and_then(|system| system.cpus().first());
        Self {
            cpu: cpu.map_or("unknown processor", |cpu| cpu.brand().trim()).to_owned(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: system.as_ref().map_or(0, System::total_memory),
            os: System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.to_owned()),
            kernel: System::kernel_version().unwrap_or_default(),
            architecture: std::env::consts::ARCH,
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, os, kernel, architecture, .. } = self;
        let memory_gib = self.memory_bytes as f64 / f64::from(1 << 30);
        write!(out, "{cpu} ({architecture}), {cores} cores, {memory_gib:.0} GiB, {os}, kernel {kernel}")
    }
}
