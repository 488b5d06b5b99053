//! The replies that reverse proxies give in place of the API's.

use serde::Deserialize;

use super::reply::Reply;

/// A proxy whose backend has closed the connection without answering.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Gateway {
    /// An HTML 503. The built-in `vcl_backend_error` always adds `Retry-After: 5`, so that header does not
    /// prove that the backend never got the call.
    Varnish,
    /// A plain-text 503.
    Envoy,
    /// A plain-text 520.
    Cloudflare,
}

impl Gateway {
    pub(super) fn error_page(self, request_id: usize) -> Reply {
        let (status, headers, body): (_, &[(&str, &str)], _) = match self {
            Self::Varnish => (
                503,
                &[("server", "Varnish"), ("content-type", "text/html; charset=utf-8"), ("retry-after", "5")],
                format!(
                    "<!DOCTYPE html>\n<html><head><title>503 Backend fetch failed</title></head>\n\
                     <body><h1>Error 503 Backend fetch failed</h1><p>XID: {request_id}</p>\n\
                     <p>Varnish cache server</p></body></html>\n"
                ),
            ),
            Self::Envoy => (
                503,
                &[("server", "envoy"), ("content-type", "text/plain")],
                "upstream connect error or disconnect/reset before headers. \
                 reset reason: connection termination"
                    .into(),
            ),
            Self::Cloudflare => (
                520,
                &[("server", "cloudflare"), ("content-type", "text/plain; charset=UTF-8")],
                "error code: 520".into(),
            ),
        };
        Reply {
            status,
            headers: headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            body,
        }
    }
}

/// The page of a proxy that has not passed the call on. A redirect leads to `/maintenance`.
pub(super) fn html_page(status: u16, title: &str) -> Reply {
    let location = (300..400).contains(&status).then_some(("location", "/maintenance"));
    let headers = [("content-type", "text/html; charset=utf-8")].into_iter().chain(location);
    Reply {
        status,
        headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
        body: format!(
            "<!DOCTYPE html>\n<html><head><title>{title}</title></head><body><h1>{title}</h1></body></html>\n"
        ),
    }
}
