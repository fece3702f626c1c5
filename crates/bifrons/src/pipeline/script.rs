//! The text of a pipeline, for errors that point into it and show no secret.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bifrons_diagnostic::QueryError;
use regex::Regex;

use crate::error::Error;

/// The value of an option whose key speaks of a secret, the user and password of an address, and the path of a
/// webhook, which is often its credential.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let option = r#"(?:password|secret|token|authorization|credential|api.?key|key\.pem)[\w.'"-]*\s*=?\s*"#;
    let value = r#"(?:'((?:[^']|'')*)|"([^"]*)|(\w+))"#;
    Regex::new(&format!(r"(?i){option}{value}|https?://(?:([^'\s]*)@)?[^/'\s]*([^'\s]*)|://([^'\s]*)@"))
        .expect("the pattern is valid")
});

pub(super) struct Script {
    /// The text, with a star for each byte of a secret.
    shown: String,
    secrets: Vec<String>,
    pub folder: PathBuf,
}

impl Script {
    pub fn new(text: &str, folder: &Path) -> Self {
        let (mut shown, mut secrets) = (text.to_owned(), Vec::new());
        for found in SECRET.captures_iter(text) {
            for secret in found.iter().skip(1).flatten().filter(|secret| secret.len() > 1) {
                let stars: Vec<_> = secret.as_str().split('\n').map(|line| "*".repeat(line.len())).collect();
                shown.replace_range(secret.range(), &stars.join("\n"));
                secrets.push(secret.as_str().to_owned());
            }
        }
        Self { shown, secrets, folder: folder.to_owned() }
    }

    pub fn error(&self, span: &Range<usize>, message: impl Into<String>, help: Option<String>) -> Error {
        QueryError::at(&self.shown, span.clone(), message, help).into()
    }

    /// An error of the parser, which may quote what it has found.
    pub fn conceal(&self, error: &QueryError) -> Error {
        let message =
            self.secrets.iter().fold(error.to_string(), |message, secret| message.replace(secret, "***"));
        self.error(&error.span(), message, error.suggestion().map(str::to_owned))
    }

    /// How many lines precede that of a byte.
    pub fn line(&self, byte: usize) -> usize {
        self.shown.bytes().take(byte).filter(|&byte| byte == b'\n').count()
    }
}
