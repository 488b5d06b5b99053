//! A key that has worked expires.

use super::*;
use crate::events::receiver::Receiver;

#[tokio::test]
async fn forty_jobs_wait_for_an_expired_key_and_go_with_the_new_one() {
    let app = Setup::new().set_opcos("concurrency", 4).start().await;
    let cfa = served_cfa(&app, OPCO).await;
    expire_key(&app, &cfa);
    let ids = submit_many(&cfa, Kind::Dossier, 40).await;
    all_wait_for(&cfa, &ids, "api-key").await;
    outlive_three_attempts(&app, OPCO).await;
    let refused = app.sim.calls(|call| call.is_write() && call.status() == Some(403)).len();
    assert!(refused < 20, "{refused} writes went out under the dead key");

    app.sim.renew_key(OPCO, &cfa.key, "renewed-key");
    cfa.post("/tenant/key").json(&json!({ "newApiKey": "renewed-key" })).reply().await.expect(204);
    all_completed(&Cfa::new(&app.replicas[0], OPCO, "renewed-key"), &ids).await;
    assert_eq!(app.sim.calls(|call| call.stored && call.api_key == "renewed-key").len(), 40);
}

#[tokio::test]
async fn a_401_for_expired_keys_holds_only_their_tenants() {
    let app = Setup::new().set_opcos("concurrency", 4).start().await;
    app.sim.configure(OPCO, |opco| opco.refused_key_status = 401);
    let expired = [served_cfa(&app, OPCO).await, served_cfa(&app, OPCO).await];
    expired.iter().for_each(|cfa| expire_key(&app, cfa));
    let ids = join_all(expired.iter().map(|cfa| submit_many(cfa, Kind::Dossier, 20))).await;
    join_all(expired.iter().zip(&ids).map(|(cfa, ids)| all_wait_for(cfa, ids, "api-key"))).await;
    outlive_three_attempts(&app, OPCO).await;

    assert_eq!(lane(&app, OPCO).await.pause, None);
    assert_eq!(app.cfa().deliver(&Sample::dossier()).await["attempts"], 1);
    let tokens = app.sim.calls(Call::is_token_request).len();
    assert!(tokens < 20, "{tokens} token requests for 40 jobs");

    expired.iter().for_each(|cfa| restore_key(&app, cfa));
    join_all(expired.iter().zip(&ids).map(|(cfa, ids)| all_completed(cfa, ids))).await;
}

#[tokio::test]
async fn key_refused_comes_once_and_jobs_go_on_when_the_key_works_again() {
    let app = Setup::new().replicas(2).set("webhooks.allow_private_targets", true).start().await;
    let (cfa, receiver) = (served_cfa(&app, OPCO).await, Receiver::start().await);
    let hook = json!({ "url": receiver.url(), "events": ["key.refused", "job.completed"] });
    cfa.post("/webhooks").json(&hook).reply().await.expect(201);

    // A second expiry is news again.
    for expiries in 1..=2 {
        expire_key(&app, &cfa);
        let ids = submit_many(&cfa, Kind::Dossier, 10).await;
        all_wait_for(&cfa, &ids, "api-key").await;
        if expiries == 1 {
            outlive_three_attempts(&app, OPCO).await;
        }
        restore_key(&app, &cfa);
        all_completed(&cfa, &ids).await;
        let is_announced = async || {
            receiver.data_of("job.completed").len() >= 10 * expiries
                && receiver.data_of("key.refused").len() >= expiries
        };
        until("the webhooks", is_announced).await;
        assert_eq!(receiver.data_of("key.refused").len(), expiries);
    }
    let message = receiver.data_of("key.refused")[0]["message"].to_string();
    assert!(message.contains("403") && !message.contains(&cfa.key), "{message}");
}
