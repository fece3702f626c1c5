//! `mqtt://` and `mqtts://` URLs. No error repeats one, since even a mistyped URL may hold a password.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::config::Secret;
use crate::error::{Error, Result, invalid};

/// Where a broker is. It displays as a URL without credentials.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub is_tls: bool,
    pub host: Host,
    pub port: u16,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Address {
    /// Splits a URL into its broker and its topic, which may be empty. A `#` there is a wildcard, not a fragment.
    pub fn with_topic(url: &str) -> Result<(Self, &str)> {
        let (scheme, rest) = url.split_once("://").ok_or_else(malformed)?;
        let (is_tls, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => return Err(malformed()),
        };
        let (authority, topic) = rest.split_once('/').unwrap_or((rest, ""));
        let parsed = Url::parse(&format!("mqtt://{authority}")).map_err(|_| malformed())?;
        if parsed.query().is_some() || parsed.fragment().is_some() {
            return Err(malformed());
        }
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed());
        let address = Self {
            is_tls,
            host: Host::parse(parsed.host_str().unwrap_or_default()).map_err(|_| malformed())?,
            port: parsed.port().unwrap_or(default_port),
            username: Some(decode(parsed.username())?).filter(|username| !username.is_empty()),
            password: parsed.password().map(decode).transpose()?.map(Secret::from),
        };
        Ok((address, topic))
    }

    /// Reads a URL that names a broker and no more.
    pub fn of_broker(url: &str) -> Result<Self> {
        match Self::with_topic(url)? {
            (address, "") => Ok(address),
            _ => Err(malformed()),
        }
    }

    /// Whether this is the broker at `host` and `port`. Nothing is looked up, so only the names of the loopback
    /// address count as one.
    pub fn is_at(&self, host: &Host, port: u16) -> bool {
        self.port == port && (self.host == *host || (is_localhost(&self.host) && is_localhost(host)))
    }

    /// The host as a resolver and a certificate have it, which is without brackets.
    pub fn host_name(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).to_owned()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}:{}", if self.is_tls { "mqtts" } else { "mqtt" }, self.host, self.port)
    }
}

fn is_localhost(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => *address == Ipv4Addr::LOCALHOST,
        Host::Ipv6(address) => *address == Ipv6Addr::LOCALHOST,
    }
}

fn malformed() -> Error {
    invalid!(
        "a broker's URL is mqtt://[USER[:PASSWORD]@]HOST[:PORT], or mqtts:// for TLS, with any of / ? # % in the \
         password percent-encoded"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_broker_credentials_and_topic() {
        let (address, topic) = Address::with_topic("mqtts://ann:p%2Fs+s@Plant.Example/a/+/#").unwrap();
        assert_eq!((address.to_string().as_str(), topic), ("mqtts://plant.example:8883", "a/+/#"));
        assert_eq!(address.username.as_deref(), Some("ann"));
        assert_eq!(address.password.unwrap().reveal(), "p/s+s");
        assert_eq!(Address::of_broker("mqtt://[::1]:7/").unwrap().host_name(), "::1");
    }

    #[test]
    fn a_mistyped_url_is_refused_without_its_password() {
        for url in [
            "ann:s3cret@h",
            "tcp://ann:s3cret@h",
            "mqtt://ann:s3cret",
            "mqtt://ann:1/s3cret@h",
            "mqtt://ann:1#s3cret@h",
        ] {
            assert!(!Address::of_broker(url).unwrap_err().to_string().contains("s3cret"), "{url}");
        }
    }

    #[test]
    fn only_the_names_of_the_loopback_address_are_one_host() {
        let address = Address::of_broker("mqtt://127.0.0.1:7").unwrap();
        let is_at = |host, port| address.is_at(&Host::parse(host).unwrap(), port);
        assert!(is_at("LocalHost", 7) && is_at("[::1]", 7));
        assert!(!is_at("localhost", 8) && !is_at("127.0.0.2", 7) && !is_at("localhost.example", 7));
    }
}
