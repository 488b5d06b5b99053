//! The console's static files. They hold no data, so they need no token.

use axum::{Router, routing::get};
use http::header;

/// Trusted Types make the browser refuse any string as markup, so an OPCO's message stays text
/// even if a script passes it to `innerHTML` by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! script {
    ($name:literal) => {
        (
            concat!("/assets/", $name),
            "text/javascript; charset=utf-8",
            include_str!(concat!("assets/", $name)),
        )
    };
}

/// The path, the media type and the content of each.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    script!("api.js"),
    script!("cancelling.js"),
    script!("causes.js"),
    script!("dom.js"),
    script!("filters.js"),
    script!("job.js"),
    script!("jobs.js"),
    script!("lanes.js"),
    script!("listing.js"),
    script!("main.js"),
    script!("notices.js"),
    script!("parts.js"),
    script!("resolver.js"),
    script!("subject.js"),
    script!("visits.js"),
];

pub fn page_routes() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, content)))
    })
}
