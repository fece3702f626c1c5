//! A source or a sink as it is declared. Whoever connects it gives its options their meaning.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bifrons_diagnostic::nearest;
use bifrons_sql::Setting;

use super::script::Script;
use crate::error::{Error, Result};

/// The source of a stream, or a sink. Keys match in any letter case.
///
/// In a value, `${NAME}` is that environment variable, `${NAME:-text}` has a default, and `$${` is `${`. They are
/// looked up when the value is asked for.
#[derive(Clone)]
pub struct Connection {
    /// The name of the stream or the sink.
    pub name: String,
    /// The stream that it feeds, or the id of the query that it reads.
    pub subject: String,
    span: Range<usize>,
    address_key: &'static str,
    scheme: String,
    options: Vec<Setting>,
    script: Arc<Script>,
}

impl Connection {
    pub(super) fn new(
        name: &str,
        subject: &str,
        span: Range<usize>,
        address_key: &'static str,
        options: Vec<Setting>,
        script: &Arc<Script>,
    ) -> Self {
        let address = options.iter().find(|option| option.key.eq_ignore_ascii_case(address_key));
        let address =
            address.map(|it| expand(it, script).unwrap_or_else(|_| it.value.clone())).unwrap_or_default();
        let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        Self {
            name: name.to_owned(),
            subject: subject.to_owned(),
            span,
            address_key,
            scheme: scheme.filter(|scheme| scheme != "file").unwrap_or_default(),
            options,
            script: Arc::clone(script),
        }
    }

    /// The scheme of its address in lower case, such as `kafka`. That of a file is empty.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// Its `source` or `target`.
    pub fn address(&self) -> Result<String> {
        let address = expand(self.check_address()?, &self.script)?;
        Ok(address.strip_prefix("file://").map(str::to_owned).unwrap_or(address))
    }

    pub(super) fn check_address(&self) -> Result<&Setting> {
        let key = self.address_key;
        self.setting(key).ok_or_else(|| {
            let help = format!("add WITH ({key} = '…'), with a path or an address");
            self.script.error(&self.span, format!("\"{}\" has no {key}", self.name), Some(help))
        })
    }

    /// The keys of its options beside the address.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.options
            .iter()
            .map(|option| option.key.as_str())
            .filter(|key| !key.eq_ignore_ascii_case(self.address_key))
    }

    /// The value of an option.
    pub fn option(&self, key: &str) -> Result<Option<String>> {
        self.setting(key).map(|setting| expand(setting, &self.script)).transpose()
    }

    /// Refuses an option that is not `known`. An entry that ends in a dot stands for all keys that begin so.
    pub fn check_options(&self, known: &[&str]) -> Result<()> {
        let is_known = |key: &str| {
            let key = key.to_ascii_lowercase();
            known.iter().any(|known| key == *known || known.ends_with('.') && key.starts_with(known))
        };
        let Some(unknown) = self.keys().find(|key| !is_known(key)).and_then(|key| self.setting(key)) else {
            return Ok(());
        };
        let help = match nearest(&unknown.key, known.iter().copied()) {
            Some(key) => format!("did you mean {key}?"),
            None => format!("the options are {}", known.join(", ")),
        };
        Err(self.script.error(&unknown.span, format!("there is no option {}", unknown.key), Some(help)))
    }

    /// An error that points at the value of an option, or else at the name.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        self.script.error(self.setting(key).map_or(&self.span, |setting| &setting.value_span), message, None)
    }

    /// What its paths are relative to.
    pub fn folder(&self) -> &Path {
        &self.script.folder
    }

    fn setting(&self, key: &str) -> Option<&Setting> {
        self.options.iter().find(|option| option.key.eq_ignore_ascii_case(key))
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Connection");
        fields.field("name", &self.name).field("subject", &self.subject).field("scheme", &self.scheme);
        fields.finish_non_exhaustive()
    }
}

/// The value of an option, with the environment's variables in the place of their names.
pub(super) fn expand(setting: &Setting, script: &Script) -> Result<String> {
    let error =
        |message: String, help: &str| script.error(&setting.value_span, message, Some(help.to_owned()));
    let (mut value, mut rest) = (String::new(), setting.value.as_str());
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            value.extend([before, "${"]);
            rest = after;
            continue;
        }
        let unclosed =
            || error(format!("a ${{ in the option {} is not closed", setting.key), "write $${ for ${ itself");
        let variable;
        (variable, rest) = after.split_once('}').ok_or_else(unclosed)?;
        let (name, default) =
            variable.split_once(":-").map_or((variable, None), |(name, text)| (name, Some(text)));
        let set = std::env::var(name).ok().filter(|text| !text.is_empty() || default.is_none());
        let unset = || {
            error(format!("the environment variable {name} is not set"), "set it, or write ${NAME:-default}")
        };
        value.extend([before, set.as_deref().or(default).ok_or_else(unset)?]);
    }
    Ok(value + rest)
}
