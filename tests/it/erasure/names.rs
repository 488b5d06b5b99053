//! A tenant's name.

use super::*;
use crate::sealing::{dump, holds, spellings};
use crate::support::proto::{GetTenantRequest, UpdateTenantRequest};

const NAME: &str = "CFA <b>Brévane</b> & fils";

#[tokio::test]
async fn a_name_is_set_read_and_removed_through_both_apis() {
    let app = setup().replicas(2).start().await;
    let (cfa, other) = (app.cfa(), app.cfa());
    let job = cfa.deliver(&Sample::of(Kind::Document)).await;
    assert_eq!(tenant(&cfa).await, json!({ "tenantId": job["tenantId"], "name": null }));

    assert_eq!(rename(&cfa, format!(" {NAME} ")).await.expect(200)["name"], NAME);
    let mut grpc = client(&cfa.via(&app.replicas[1]));
    let read = grpc.get_tenant(GetTenantRequest {}).await.unwrap().into_inner().tenant.unwrap();
    assert_eq!((&*read.tenant_id, &*read.name), (text(&job["tenantId"]), NAME));
    assert_eq!(tenant(&other).await["name"], Value::Null);

    for (name, after) in [(None, json!(NAME)), (Some("Autre"), json!("Autre")), (Some(""), Value::Null)] {
        grpc.update_tenant(UpdateTenantRequest { name: name.map(Into::into) }).await.unwrap();
        assert_eq!(tenant(&cfa).await["name"], after);
    }
    rename(&cfa, NAME).await.expect(200);
    assert_eq!(rename(&cfa, Value::Null).await.expect(200)["name"], Value::Null);
    assert_eq!(app.count("tenant_names").await, 0);
}

#[tokio::test]
async fn a_faulty_name_changes_nothing() {
    let app = setup().start().await;
    let (cfa, longest) = (app.cfa(), "é".repeat(127) + "e");
    rename(&cfa, &*longest).await.expect(200);
    for faulty in [json!("é".repeat(128)), json!("two\nlines"), json!("\u{1b}[2J"), json!("a\0b"), json!(7)]
    {
        let error = rename(&cfa, faulty).await.refused(400, "VALIDATION_ERROR");
        assert_eq!(paths_in(&error["details"]), ["name"].into());
    }
    cfa.request(Method::PATCH, "/tenant").json(&json!({})).reply().await.refused(400, "VALIDATION_ERROR");
    assert_eq!(tenant(&cfa).await["name"], longest);
}

#[tokio::test]
async fn a_name_outlasts_a_new_key_and_a_merge() {
    let app = setup().start().await;
    for (old_name, new_name, kept) in [("Old", "", "Old"), ("Old", "New", "Old"), ("", "New", "New")] {
        let old = app.cfa();
        let new = renewed(&app, &old);
        old.deliver(&Sample::of(Kind::Document)).await;
        let id = rename(&old, old_name).await.expect(200)["tenantId"].take();
        rename(&new, new_name).await.expect(200);
        replace_key(&old, &new).await.expect(204);
        assert_eq!(tenant(&new).await, json!({ "tenantId": id, "name": kept }));
        rename(&old, "Thief").await.refused(403, "HTTP_ERROR");
    }
    assert_eq!(app.count("tenant_names").await, 3);
}

#[tokio::test]
async fn a_name_is_unreadable_at_rest_and_outlasts_its_sealing_key() {
    let mut app = setup().env("OPCO_RELAY_LOG", "debug").start().await;
    let (cfa, name) = (app.cfa(), "Compagnons-de-Kerleac");
    let id = uuid::Uuid::parse_str(text(&rename(&cfa, name).await.expect(200)["tenantId"])).unwrap();
    let (tables, redis) = (dump(&app).await, stores::redis(&app).await);
    assert!(holds(&tables, id.to_string()), "the name's row was not searched");
    let redis = Vec::from_iter(redis.into_iter().flat_map(|(_, member)| member));
    for place in [tables, redis, app.logs().into_bytes()] {
        assert!(!spellings(name).iter().any(|spelling| holds(&place, spelling)));
    }

    app.replicas[0].stop(Signal::SIGTERM).await;
    let new_key = base64_simd::STANDARD.encode_to_string([7; 32]);
    let both = format!("{new_key},{ENCRYPTION_KEY}");
    assert!(app.run(&["rekey"], |setup| setup.env(KEYS_VARIABLE, &both)).await.0.success());
    let rekeyed = app.add_replica_with(|setup| setup.env(KEYS_VARIABLE, &new_key)).await;
    assert_eq!(tenant(&cfa.via(&app.replicas[rekeyed])).await["name"], name);
}
