//! Where a scheduler listens.

use std::fmt;
use std::str::FromStr;

use url::Host;

/// `HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Address {
    /// A name or an IP address, which is in brackets if it is of version 6.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl Address {
    /// The address as gRPC wants it.
    pub fn url(&self) -> String {
        format!("http://{self}")
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(host, port): (&str, &str)| {
            Some(Self { host: Host::parse(host).ok()?.to_string(), port: port.parse().ok()? })
        };
        text.rsplit_once(':').and_then(parse).ok_or("write HOST:PORT, such as 127.0.0.1:50050")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
