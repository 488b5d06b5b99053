//! The `[tls]` settings.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// PEM: the server's certificate, then its chain.
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// PEM. When set, callers must show a certificate that it signed.
    pub client_ca_file: Option<PathBuf>,
}

impl TlsSettings {
    pub fn acceptor(&self, for_callers: bool) -> anyhow::Result<TlsAcceptor> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match self.client_ca_file.as_ref().filter(|_| for_callers) {
            Some(file) => {
                let mut roots = RootCertStore::empty();
                for certificate in certificates("client_ca_file", file)? {
                    roots.add(certificate).context("tls.client_ca_file: not a usable CA certificate")?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                builder.with_client_cert_verifier(verifier.build()?)
            }
            None => builder.with_no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_file(&self.key_file).with_context(|| {
            format!("tls.key_file: cannot read a private key from {}", self.key_file.display())
        })?;
        let mut config = builder
            .with_single_cert(certificates("cert_file", &self.cert_file)?, key)
            .context("tls.cert_file and tls.key_file do not go together")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn certificates(key: &str, file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("tls.{key}: cannot read {}", file.display()))?;
    ensure!(!certificates.is_empty(), "tls.{key}: {} holds no PEM certificate", file.display());
    Ok(certificates)
}
