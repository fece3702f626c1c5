//! All that it takes to connect to a broker, checked and read from its files once.

use std::num::NonZeroU16;
use std::sync::Arc;

use rumqttc::tokio_rustls::TlsConnector;

use super::address::Address;
use super::config::{MqttBroker, MqttVersion};
use crate::config::Secret;
use crate::error::{Result, invalid};
use crate::security::{Certificates, choose_secret};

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
        let MqttBroker { ca_file, certificate_file, key_file, .. } = config.clone();
        let certificates = Certificates { ca_file, certificate_file, key_file };
        certificates.check_use(address.is_tls, "mqtts")?;
        Ok(Self {
            login: login(&address, config)?,
            tls: address
                .is_tls
                .then(|| certificates.client_config())
                .transpose()?
                .map(|tls| Arc::new(tls).into()),
            address,
            version: config.version,
            keep_alive_secs: config.keep_alive_secs,
            session_expiry_secs: config.session_expiry_secs,
            receive_maximum: config.receive_maximum,
        })
    }
}

fn login(address: &Address, config: &MqttBroker) -> Result<Option<(String, Secret)>> {
    let given = address.password.iter().chain(&config.password).cloned();
    let password =
        choose_secret("password", given, config.password_file.as_deref(), config.password_env.as_deref())?;
    match (&address.username, &config.username) {
        (None, None) if password.is_none() => Ok(None),
        (None, None) => Err(invalid!("there is a password, but no username")),
        (Some(username), None) | (None, Some(username)) => {
            Ok(Some((username.clone(), password.unwrap_or_default())))
        }
        (Some(_), Some(_)) => Err(invalid!("the username is given in more than one way")),
    }
}
