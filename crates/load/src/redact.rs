//! Keeps passwords out of the command lines that reports and messages repeat.
//!
//! It works on text, not on parsed URLs, because a mistyped URL holds a password just the same.

/// What stands in for a password.
pub const MASK: &str = "****";

/// In the names of Kafka's settings.
const SECRET_WORDS: [&str; 5] = ["password", "passphrase", "secret", "pem", "oauthbearer.config"];

/// `arguments` with the value of `--password`, Kafka's secrets and the credentials in any URL masked.
pub fn arguments(arguments: &[String]) -> Vec<String> {
    let previous = std::iter::once("").chain(arguments.iter().map(String::as_str));
    let redact = |(argument, previous): (&String, &str)| match argument.split_once('=') {
        _ if previous == "--password" => MASK.to_owned(),
        Some(("--password", _)) => format!("--password={MASK}"),
        _ if previous == "--url" || argument.starts_with("--url=") || argument.contains("://") => {
            url(argument)
        }
        Some((name, _)) if name.contains('.') && SECRET_WORDS.iter().any(|word| name.contains(word)) => {
            format!("{name}={MASK}")
        }
        _ => argument.clone(),
    };
    arguments.iter().zip(previous).map(redact).collect()
}

fn url(text: &str) -> String {
    let (scheme, rest) = text.split_at(text.find("://").map_or(0, |position| position + 3));
    let masked = match rest.rsplit_once('@') {
        Some((credentials, address)) => match credentials.split_once(':') {
            // With a `?` before it, the `@` may belong to a password in the query.
            _ if credentials.contains("pass=") => MASK.to_owned(),
            Some((user, _)) => format!("{user}:{MASK}@{address}"),
            None => format!("{MASK}@{address}"),
        },
        None => rest.to_owned(),
    };
    match masked.split_once('?') {
        Some((address, query)) if query.contains("pass") => format!("{scheme}{address}?{MASK}"),
        _ => format!("{scheme}{masked}"),
    }
}
