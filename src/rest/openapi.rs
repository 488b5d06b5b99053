//! `GET /doc`.

pub fn doc_routes() -> axum::Router {
    axum::Router::new()
}
