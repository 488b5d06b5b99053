//! Replies other than the API's usual ones: gateways, errors inside a 200, and encodings.

use std::io::Read;

use reqwest::{Client, Method};

use super::SimulatorProcess;
use crate::support::*;

impl SimulatorProcess {
    /// Posts a dossier under a rule. Returns the reply, and whether the OPCO gained a dossier.
    async fn post_under_rule(&self, action: &Value, store_first: bool) -> (Reply, bool) {
        let count = async || {
            self.control(Method::GET, "akto/dossiers", Value::Null)
                .await
                .expect(200)
                .as_array()
                .unwrap()
                .len()
        };
        let before = count().await;
        let rule = json!({ "times": 1, "storeFirst": store_first, "action": action });
        self.control(Method::POST, "rules", rule).await.expect(200);
        (self.post_dossier("key", &Sample::dossier()).await, count().await > before)
    }
}

#[tokio::test]
async fn a_gateway_answers_alike_whether_or_not_the_backend_stored_the_call() {
    let sim = SimulatorProcess::start().await;
    for (gateway, status, media_type, retry_after, text) in [
        ("varnish", 503, "text/html", Some("5"), "Backend fetch failed"),
        ("envoy", 503, "text/plain", None, "upstream connect error"),
        ("cloudflare", 520, "text/plain", None, "error code: 520"),
    ] {
        for store_first in [false, true] {
            let (reply, stored) = sim.post_under_rule(&json!({ "gateway": gateway }), store_first).await;
            assert_eq!(stored, store_first, "{gateway}");
            let header = |name| reply.headers.get(name).map(|value| value.to_str().unwrap());
            assert!(header("content-type").unwrap().starts_with(media_type), "{reply:?}");
            assert_eq!(header("retry-after"), retry_after, "{gateway}");
            assert!(reply.expect(status).as_str().unwrap().contains(text), "{gateway}");
        }
    }
}

#[tokio::test]
async fn a_200_may_hold_errors_or_only_a_maintenance_message() {
    let sim = SimulatorProcess::start().await;
    for (action, store_first, expected) in [
        ("okWithErrors", false, &["errors"][..]),
        ("okWithErrors", true, &["errors", "numeroExterne", "numeroInterne"]),
        ("okWithMaintenanceMessage", false, &["message"]),
        ("okWithMaintenanceMessage", true, &["message"]),
    ] {
        let (reply, stored) = sim.post_under_rule(&json!(action), store_first).await;
        assert_eq!(stored, store_first, "{action}");
        let body = reply.expect(200);
        let mut fields = Vec::from_iter(body.as_object().unwrap().keys());
        fields.sort();
        assert_eq!(fields, expected);
        assert!(body.get("errors").is_none_or(|errors| errors[0]["description"].is_string()), "{body}");
    }
}

#[tokio::test]
async fn server_errors_are_json_in_the_shape_of_their_opco() {
    let sim = SimulatorProcess::start().await;
    for (opco, path, message) in [
        ("akto", "/v1/dossiers", "/errors/0/description"),
        ("atlas", "/v1/factures", "/errors/0/description"),
        ("opco-2i", "/v1/dossiers", "/errors/0/description"),
        ("opco-ep", "/v1/dossiers", "/comment"),
        ("ocapiat", "/v1/documents", "/Description"),
    ] {
        sim.configure(opco, json!({ "outage": true })).await;
        let rule = json!({ "times": 1, "action": { "answer": { "status": 500 } } });
        sim.control(Method::POST, "rules", rule).await.expect(200);
        for status in [500, 503] {
            let reply = sim.call(Method::POST, opco, "key", path).await.reply().await;
            assert_eq!(reply.headers["content-type"], "application/json");
            assert!(reply.expect(status).pointer(message).is_some_and(Value::is_string), "{opco} {status}");
        }
    }
}

#[tokio::test]
async fn replies_may_be_in_gzip_and_in_latin_1() {
    let mut sim = SimulatorProcess::start().await;
    sim.http = Client::builder().no_proxy().no_gzip().tls_certs_only([]).build().unwrap();
    let sample = Sample::dossier().with("/cerfa/apprenti/nom", "Éloğlu");
    let created = sim.post_dossier("key", &sample).await.expect(200);
    let path = format!("/v1/dossiers?numeroInterne={}", created["numeroInterne"].as_str().unwrap());

    for (gzip, latin1) in [(true, false), (false, true), (true, true)] {
        sim.configure("akto", json!({ "gzip": gzip, "latin1": latin1 })).await;
        let response = sim.call(Method::GET, "akto", "key", &path).await.send().await.unwrap();
        let headers = response.headers().clone();
        let mut body = response.bytes().await.unwrap().to_vec();
        assert_eq!(headers.get("content-encoding").is_some_and(|value| value == "gzip"), gzip);
        if gzip {
            let compressed = std::mem::take(&mut body);
            flate2::read::GzDecoder::new(compressed.as_slice()).read_to_end(&mut body).unwrap();
        }
        let (content_type, name): (_, &[u8]) = if latin1 {
            ("application/json; charset=ISO-8859-1", b"\"\xc9lo\\u011flu\"")
        } else {
            ("application/json", "\"Éloğlu\"".as_bytes())
        };
        assert_eq!(headers["content-type"], content_type);
        assert!(memchr::memmem::find(&body, name).is_some(), "{}", body.escape_ascii());
    }
}
