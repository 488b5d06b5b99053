//! The console's static files. They hold no data, so they need no token.

use axum::{Router, routing::get};
use http::header;

/// Trusted Types make the browser refuse any string as markup, so an OPCO's message stays text
/// even if a script passes it to `innerHTML` by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/assets/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/assets/job.js", SCRIPT, include_str!("assets/job.js")),
    ("/assets/jobs.js", SCRIPT, include_str!("assets/jobs.js")),
    ("/assets/lanes.js", SCRIPT, include_str!("assets/lanes.js")),
    ("/assets/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/assets/parts.js", SCRIPT, include_str!("assets/parts.js")),
    ("/assets/resolver.js", SCRIPT, include_str!("assets/resolver.js")),
];

pub fn page_routes() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, content)))
    })
}
