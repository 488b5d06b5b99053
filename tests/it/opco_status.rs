//! `/status` and `/cfakeyinfo`: questions put to an OPCO directly.

use tonic::Code;

use crate::support::proto::opco_service_client::OpcoServiceClient;
use crate::support::proto::{GetCfaKeyInfoRequest, GetOpcoStatusRequest};
use crate::support::*;

fn key_info(key: &str) -> String {
    format!("cfakeyinfo?siren=000583922&XAPIKEY={key}")
}

#[tokio::test]
async fn status_comes_from_the_opco_and_is_cached_briefly() {
    let app = Setup::new().opcos(["akto"]).start().await;
    let cfa = app.cfa();
    let status = async || cfa.get("status").reply().await.expect(200);
    for _ in 0..20 {
        let status = status().await;
        assert_eq!(
            (&status["status"], &status["supportedVersions"]),
            (&json!("healthy"), &json!(["v1", "v2"]))
        );
        assert_eq!(status["uptime"].as_f64(), Some(86400.0));
    }
    assert!((1..10).contains(&app.sim.calls(|call| call.path == "/v1/status").len()));

    app.sim.configure("akto", |settings| settings.outage = true);
    until("the outage to show", async || status().await["status"] == "unhealthy").await;
    let request = GetOpcoStatusRequest { opco_id: "akto".into() };
    let reply = OpcoServiceClient::new(cfa.channel.clone()).get_opco_status(request).await.unwrap();
    assert_eq!(reply.into_inner().status, "unhealthy");
}

#[tokio::test]
async fn each_key_gets_its_own_answer_which_never_repeats_it() {
    let app = Setup::new().opcos(["akto"]).start().await;
    let cfa = app.cfa();
    app.sim.configure("akto", |settings| settings.refused_keys.push("expired+key/1=".into()));
    for _ in 0..5 {
        let valid = cfa.get(&key_info("valid-key")).reply().await.expect(200);
        let last_day: chrono::NaiveDate = valid["dateFinValidite"].as_str().unwrap().parse().unwrap();
        assert_eq!(valid, json!({ "status": "success", "dateFinValidite": last_day, "comment": null }));

        let expired = cfa.get(&key_info("expired%2Bkey%2F1%3D")).reply().await.expect(200);
        let comment = expired["comment"].as_str().unwrap();
        assert!(expired["status"] == "error" && comment.contains("has expired"), "{expired}");
        assert!(!comment.contains("expired+key"), "{comment}");
    }
    assert!((2..6).contains(&app.sim.calls(|call| call.path == "/v2/cfakeyinfo").len()));

    let request =
        GetCfaKeyInfoRequest { opco_id: "akto".into(), siren: "000583922".into(), api_key: "k".into() };
    let reply = OpcoServiceClient::new(cfa.channel.clone()).get_cfa_key_info(request).await.unwrap();
    assert_eq!(reply.into_inner().status, "success");
}

#[tokio::test]
async fn key_info_refuses_a_bad_query_and_an_opco_without_the_call() {
    let app = Setup::new().opcos(["akto", OPCO]).start().await;
    let cfa = app.cfa();
    for (query, paths) in [("", &["XAPIKEY", "siren"][..]), ("siren=1234&XAPIKEY=k", &["siren"])] {
        let error = cfa.get(&format!("cfakeyinfo?{query}")).reply().await.refused(400, "VALIDATION_ERROR");
        assert_eq!(paths_in(&error["details"]), paths.iter().copied().collect(), "{error}");
    }

    cfa.at(OPCO).get(&key_info("k")).reply().await.refused(501, "NOT_SUPPORTED");
    let request =
        GetCfaKeyInfoRequest { opco_id: OPCO.into(), siren: "000583922".into(), api_key: "k".into() };
    let status = OpcoServiceClient::new(cfa.channel.clone()).get_cfa_key_info(request).await.unwrap_err();
    assert_eq!(status.code(), Code::Unimplemented);
}
