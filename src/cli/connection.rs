//! Opens a channel to the relay and adds the credentials to each call.

use std::{env, fs, path::Path, time::Duration};

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::{
    args::{Caller, Common, FeedScope, Operator},
    error::{Error, Result, root_cause},
};
use crate::{paperwork, proto::job_service_client::JobServiceClient, secret::Secret};

pub type Connection = InterceptedService<Channel, Credentials>;
pub type Jobs = JobServiceClient<Connection>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the start of a reply. It allows for uploading the largest request.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// A job can be silent for days, so only pings can show that its stream has died.
const PING_INTERVAL: Duration = Duration::from_secs(30);

impl Caller {
    pub(super) async fn connect(&self) -> Result<Connection> {
        let key = secret(self.api_key_file.as_deref(), "OPCO_RELAY_API_KEY")?.ok_or_else(|| {
            Error::usage("give the CFA's OPCO key in OPCO_RELAY_API_KEY or with --api-key-file")
        })?;
        self.connect_with("x-api-key", &key).await
    }

    pub(super) async fn connect_in(&self, scope: &FeedScope) -> Result<Connection> {
        if !scope.is_all_tenants() {
            return self.connect().await;
        }
        let file = scope.all_tenants_token_file.as_deref();
        let token = secret(file, "OPCO_RELAY_ALL_TENANTS_TOKEN")?.ok_or_else(|| {
            Error::usage("give the token in OPCO_RELAY_ALL_TENANTS_TOKEN or with --all-tenants-token-file")
        })?;
        self.connect_with("x-all-tenants-token", &token).await
    }

    async fn connect_with(&self, header: &'static str, secret: &Secret) -> Result<Connection> {
        let mut credentials = Credentials::bearer(self.token_file.as_deref(), "OPCO_RELAY_TOKEN")?;
        credentials.add(header, secret.expose())?;
        Ok(InterceptedService::new(open(&self.url, &self.common).await?, credentials))
    }

    pub(super) async fn jobs(&self) -> Result<Jobs> {
        Ok(JobServiceClient::new(self.connect().await?))
    }
}

impl Operator {
    pub(super) async fn connect(&self) -> Result<Connection> {
        let credentials = Credentials::bearer(self.admin_token_file.as_deref(), "OPCO_RELAY_ADMIN_TOKEN")?;
        if credentials.0.is_empty() {
            return Err(Error::usage(
                "give the admin token in OPCO_RELAY_ADMIN_TOKEN or with --admin-token-file",
            ));
        }
        Ok(InterceptedService::new(open(&self.admin_url, &self.common).await?, credentials))
    }
}

/// Reads a secret from its file, or else from its variable.
pub fn secret(file: Option<&Path>, variable: &str) -> Result<Option<Secret>> {
    let (text, source) = match file {
        Some(path) => {
            let text = paperwork::utf8(read(path)?.into()).map_err(|e| Error::unreadable(path, e.message))?;
            (text, path.display().to_string())
        }
        None => (env::var_os(variable).unwrap_or_default().to_string_lossy().into(), variable.into()),
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" if file.is_none() => Ok(None),
        text if !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            Ok(Some(text.into()))
        }
        _ => Err(Error::usage(format!("{source} must hold one line of printable ASCII"))),
    }
}

#[derive(Clone)]
pub struct Credentials(Vec<(&'static str, AsciiMetadataValue)>);

impl Credentials {
    fn bearer(file: Option<&Path>, variable: &str) -> Result<Self> {
        let mut credentials = Self(Vec::new());
        if let Some(token) = secret(file, variable)? {
            credentials.add("authorization", &format!("Bearer {}", token.expose()))?;
        }
        Ok(credentials)
    }

    fn add(&mut self, name: &'static str, text: &str) -> Result<()> {
        let mut value =
            AsciiMetadataValue::try_from(text).map_err(|e| Error::usage(format!("{name}: {e}")))?;
        value.set_sensitive(true);
        self.0.push((name, value));
        Ok(())
    }
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.clone());
        }
        Ok(request)
    }
}

/// Connects at once and does not retry, so that a wrong address is reported straight away.
async fn open(url: &str, options: &Common) -> Result<Channel> {
    let bad_url =
        || Error::usage(format!("expected a URL like http://HOST:PORT or https://HOST:PORT: {url}"));
    let endpoint = Endpoint::from_shared(url.trim().to_owned()).map_err(|_| bad_url())?;
    let asks_for_tls = options.ca_file.is_some() || options.cert_file.is_some();
    let endpoint = match endpoint.uri().scheme_str() {
        Some("https") => endpoint
            .tls_config(tls(options)?)
            .map_err(|error| Error::usage(format!("cannot set up TLS: {}", root_cause(&error))))?,
        Some("http") if asks_for_tls => {
            return Err(Error::usage(format!("certificates were given, but {url} is not https://")));
        }
        Some("http") => endpoint,
        _ => return Err(bad_url()),
    };
    let endpoint = endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REPLY_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL);
    let unreachable = |error| Error::unreachable(format!("cannot reach {url}: {}", root_cause(&error)));
    endpoint.connect().await.map_err(unreachable)
}

fn tls(options: &Common) -> Result<ClientTlsConfig> {
    let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
    let config = match &options.ca_file {
        Some(path) => config.ca_certificate(Certificate::from_pem(read(path)?)),
        None => config.with_native_roots(),
    };
    match (&options.cert_file, &options.cert_key_file) {
        (Some(cert), Some(key)) => Ok(config.identity(Identity::from_pem(read(cert)?, read(key)?))),
        (None, None) => Ok(config),
        _ => Err(Error::usage("--cert-file and --cert-key-file go together")),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::unreadable(path, error))
}
