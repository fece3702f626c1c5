//! Passwords and certificates, which every protocol is given in the same ways. Files are read once, at the start.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::config::Secret;
use crate::error::{Result, invalid};
use crate::options::Options;

/// The secret `name`, which is given as it is, in a file or in an environment variable.
pub(crate) fn choose_secret(
    name: &str,
    given: impl IntoIterator<Item = Secret>,
    file: Option<&Path>,
    variable: Option<&str>,
) -> Result<Option<Secret>> {
    let mut secrets = Vec::from_iter(given);
    if let Some(path) = file {
        secrets.push(read_text(path)?.trim_end_matches(['\r', '\n']).into());
    }
    if let Some(variable) = variable {
        // The variable's name is not repeated, in case it is the secret itself.
        let unset = |_| invalid!("the variable that {name}_env names is not set");
        secrets.push(std::env::var(variable).map_err(unset)?.into());
    }
    if secrets.len() > 1 {
        return Err(invalid!("the {name} is given in more than one way"));
    }
    Ok(secrets.pop())
}

/// Takes the options `name`, `name_file` and `name_env`.
pub(crate) fn take_secret(options: &mut Options, name: &str) -> Result<Option<Secret>> {
    let given = options.text(name).map(Secret::from);
    let (file, variable) = (options.path(&format!("{name}_file")), options.text(&format!("{name}_env")));
    choose_secret(name, given, file.as_deref(), variable.as_deref())
}

/// The PEM files of a TLS client.
#[derive(Default, PartialEq)]
pub(crate) struct Certificates {
    /// What to trust in place of the system's certificates.
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

/// Their content.
pub(crate) struct Pem {
    pub authority: Option<String>,
    /// The client's chain, and its private key.
    pub identity: Option<(String, Secret)>,
}

impl Certificates {
    pub fn take(options: &mut Options) -> Self {
        let [ca_file, certificate_file, key_file] =
            ["ca_file", "certificate_file", "key_file"].map(|key| options.path(key));
        Self { ca_file, certificate_file, key_file }
    }

    /// Refuses certificates for a URL without TLS, whose user must believe that it has some.
    pub fn check_use(&self, is_tls: bool, tls_scheme: &str) -> Result<()> {
        if !is_tls && *self != Self::default() {
            return Err(invalid!(
                "a certificate is given, but the URL is without TLS: write {tls_scheme}://"
            ));
        }
        Ok(())
    }

    pub fn read(&self) -> Result<Pem> {
        let identity = match (&self.certificate_file, &self.key_file) {
            (None, None) => None,
            (Some(chain), Some(key)) => Some((read_certificates(chain)?, read_text(key)?.into())),
            _ => return Err(invalid!("a client certificate needs both its file and its key's")),
        };
        Ok(Pem { authority: self.ca_file.as_deref().map(read_certificates).transpose()?, identity })
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let Pem { authority, identity } = self.read()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &authority {
            Some(pem) => certificates(pem),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(invalid!(
                "there is no valid certificate to trust: name the authority's with ca_file"
            ));
        }
        #[allow(deprecated, reason = "the alternative to ring needs more than a C compiler to build")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid!("cannot set up TLS: {error}"))?
            .with_root_certificates(roots);
        let Some(((chain, key), path)) = identity.zip(self.key_file.as_deref().map(Path::display)) else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key.reveal().as_bytes())
            .map_err(|_| invalid!("{path} holds no unencrypted private key in PEM"))?;
        builder
            .with_client_auth_cert(certificates(&chain), key)
            .map_err(|error| invalid!("cannot use {path} with its certificate: {error}"))
    }
}

/// All of them, or none if one is damaged.
fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default()
}

fn read_certificates(path: &Path) -> Result<String> {
    let pem = Some(read_text(path)?).filter(|pem| !certificates(pem).is_empty());
    pem.ok_or_else(|| invalid!("{} holds no certificate in PEM", path.display()))
}

fn read_text(path: &Path) -> Result<String> {
    let text =
        std::fs::read_to_string(path).map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}
