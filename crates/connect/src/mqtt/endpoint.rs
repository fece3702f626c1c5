//! All that it takes to connect to a broker, checked and read from its files once.

use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;

use rumqttc::tokio_rustls::TlsConnector;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::address::Address;
use super::config::{MqttBroker, MqttVersion};
use crate::config::Secret;
use crate::error::{Result, invalid};

/// A broker that the operator has named.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub address: Address,
    pub version: MqttVersion,
    pub login: Option<(String, Secret)>,
    pub tls: Option<TlsConnector>,
    pub keep_alive_secs: NonZeroU16,
    pub session_expiry_secs: u32,
    pub receive_maximum: NonZeroU16,
}

impl Endpoint {
    pub fn new(address: Address, config: &MqttBroker) -> Result<Self> {
        let has_tls_files =
            [&config.ca_file, &config.certificate_file, &config.key_file].map(Option::is_some);
        if !address.is_tls && has_tls_files.contains(&true) {
            return Err(invalid!("a certificate is given, but {address} is without TLS: write mqtts://"));
        }
        Ok(Self {
            login: login(&address, config)?,
            tls: address.is_tls.then(|| tls(config)).transpose()?,
            address,
            version: config.version,
            keep_alive_secs: config.keep_alive_secs,
            session_expiry_secs: config.session_expiry_secs,
            receive_maximum: config.receive_maximum,
        })
    }
}

fn login(address: &Address, config: &MqttBroker) -> Result<Option<(String, Secret)>> {
    let from_file = |path: &Path| -> Result<Secret> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| invalid!("cannot read the password from {}: {error}", path.display()))?;
        Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).into())
    };
    // The name is not repeated, in case it is the password itself.
    let from_variable = |name: &str| {
        std::env::var(name)
            .map(Secret::from)
            .map_err(|_| invalid!("the variable that password_env names is not set"))
    };
    let passwords = [
        address.password.clone(),
        config.password.clone(),
        config.password_file.as_deref().map(from_file).transpose()?,
        config.password_env.as_deref().map(from_variable).transpose()?,
    ];
    let passwords: Vec<_> = passwords.into_iter().flatten().collect();
    let usernames: Vec<_> = address.username.iter().chain(&config.username).collect();
    match (&usernames[..], &passwords[..]) {
        ([], []) => Ok(None),
        ([], _) => Err(invalid!("there is a password, but no username")),
        ([username], [] | [_]) => {
            Ok(Some(((*username).clone(), passwords.first().cloned().unwrap_or_default())))
        }
        _ => Err(invalid!("the username or the password is given in more than one way")),
    }
}

fn tls(config: &MqttBroker) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &config.ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(invalid!(
            "there is no valid certificate to trust: name the file of the broker's authority"
        ));
    }
    #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| invalid!("cannot set up TLS: {error}"))?
        .with_root_certificates(roots);
    let client = match (&config.certificate_file, &config.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            // The parser's own error may quote a line of the key.
            let key = PrivateKeyDer::from_pem_slice(read_pem(key)?.as_bytes())
                .map_err(|_| invalid!("{} holds no unencrypted private key in PEM", key.display()))?;
            builder
                .with_client_auth_cert(certificates(chain)?, key)
                .map_err(|error| invalid!("cannot use {} with its key: {error}", chain.display()))?
        }
        _ => return Err(invalid!("a client certificate needs both its file and its key's")),
    };
    Ok(Arc::new(client).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| invalid!("{} holds no certificate in PEM", path.display()))
}

fn read_pem(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| invalid!("cannot read {} as PEM: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}
