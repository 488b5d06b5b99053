//! The HTTP clients for the OPCOs, and one exchange of a request and its reply.

use std::{
    collections::BTreeMap,
    error::Error,
    fmt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Request};
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Idle connections are dropped early. A write on one that the server is closing has an unknown outcome,
/// and some servers close after one idle second.
const LONGEST_IDLE: Duration = Duration::from_millis(500);
const MAX_REPLY_BYTES: usize = 12 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub fn client(url: &Url, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    /// Each TLS client holds a copy of the system's root certificates, so OPCOs share them.
    static WITH_TLS: Mutex<BTreeMap<(bool, Option<PathBuf>), Client>> = Mutex::new(BTreeMap::new());

    let mut builder = Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .http1_only()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(LONGEST_IDLE);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        return Ok(builder.tls_certs_only([]).build()?);
    }
    let key = (is_loopback(url), ca_file.map(Path::to_owned));
    let mut clients = WITH_TLS.lock();
    if let Some(client) = clients.get(&key) {
        return Ok(client.clone());
    }
    if let Some(file) = ca_file {
        let certificates = Certificate::from_pem_bundle(&std::fs::read(file)?)?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        builder = builder.tls_certs_merge(certificates);
    }
    Ok(clients.entry(key).or_insert(builder.build()?).clone())
}

/// Why there is no reply, or only part of one. It never holds the URL, which may hold a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransportError {
    Timeout(Duration),
    Connection(String),
    TooLarge,
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        let what = if error.is_connect() { "no connection" } else { "the connection was cut" };
        let error = error.without_url();
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Connection(format!("{what} ({cause})"))
    }
}

impl fmt::Display for TransportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout(limit) => write!(f, "timed out after {}", humantime::format_duration(*limit)),
            Self::Connection(cause) => f.write_str(cause),
            Self::TooLarge => write!(f, "the reply is over {} MiB", MAX_REPLY_BYTES >> 20),
        }
    }
}

pub struct HttpReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
}

impl HttpReply {
    /// Whether it is a redirect or has a body that is not JSON, and so is a proxy's and not the API's.
    pub fn is_page(&self) -> bool {
        self.status.is_redirection()
            || (!self.text.is_empty() && serde_json::from_str::<serde::de::IgnoredAny>(&self.text).is_err())
    }

    pub fn is_server_trouble(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::REQUEST_TIMEOUT
    }

    pub fn retry_after(&self) -> Option<Duration> {
        retry_after(&self.headers)
    }
}

/// The wait that `Retry-After` asks for. A date is compared with the reply's `Date`, since the server's
/// clock may be hours from ours.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text| httpdate::parse_http_date(text).ok();
    let asked = text(header::RETRY_AFTER)?;
    let seconds = match date(asked) {
        Some(then) => {
            let now = text(header::DATE).and_then(date).unwrap_or_else(SystemTime::now);
            then.duration_since(now).unwrap_or_default().as_secs_f64()
        }
        None => asked.parse().ok().filter(|seconds| *seconds >= 0.0)?,
    };
    Some(Duration::from_secs_f64(seconds.min(LONGEST_RETRY_AFTER.as_secs_f64())))
}

/// Sends a request and reads its reply. Not an `async fn`, so that its future need not also store the
/// request.
pub fn exchange(
    client: &Client,
    request: Request,
    limit: Duration,
) -> impl Future<Output = Result<HttpReply, TransportError>> + use<> {
    let deadline = Instant::now() + limit;
    let pending = client.execute(request);
    async move {
        let (status, headers, text) = {
            let response =
                timeout_at(deadline, pending).await.map_err(|_| TransportError::Timeout(limit))??;
            let (head, body) = http::Response::from(response).into_parts();
            let text = read_text(head.headers.get(header::CONTENT_TYPE).cloned(), body);
            (head.status, head.headers, text)
        };
        let text = match timeout_at(deadline, text).await.unwrap_or(Err(TransportError::Timeout(limit))) {
            Ok(text) => text,
            Err(error) if status.is_success() => return Err(error),
            // For an error reply, the status is enough without the body.
            Err(_) => String::new(),
        };
        Ok(HttpReply { status, headers, text })
    }
}

/// Decodes by the declared charset. The limit applies to the body as it is once uncompressed.
async fn read_text(content_type: Option<HeaderValue>, body: reqwest::Body) -> Result<String, TransportError> {
    let bytes = match Limited::new(body, MAX_REPLY_BYTES).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) => {
            return Err(error
                .downcast::<reqwest::Error>()
                .map_or(TransportError::TooLarge, |error| (*error).into()));
        }
    };
    let mut response = http::Response::new(bytes);
    response.headers_mut().extend(content_type.map(|value| (header::CONTENT_TYPE, value)));
    Ok(Box::pin(reqwest::Response::from(response).text()).await?.trim().to_owned())
}
