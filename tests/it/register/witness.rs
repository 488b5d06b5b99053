//! Lists may lag, so one that lacks a call proves an absence only if it shows a later delivery: a witness.

use super::*;

fn set_lag(app: &App, opco: &str, lag: Duration) {
    app.sim.configure(opco, |opco| opco.read_lag = lag);
}

#[tokio::test]
async fn a_lost_reply_is_recovered_however_long_the_lists_lag() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        set_lag(&app, opco, DAY);
        let caller = Caller::new(&app, api, opco);
        caller.meet(lost_reply());
        let id = caller.submit(&Sample::of(kind)).await;
        caller.waiting(&id, "lookup").await;
        // It is no witness while the lists do not show it either.
        let later = caller.deliver(&Sample::of(kind)).await;
        caller.assert_keeps_looking(&id).await;

        set_lag(&app, opco, Duration::ZERO);
        let job = caller.completed(&id).await;
        assert_eq!(caller.records(), [&job, &later].map(number_of));
    }
}

#[tokio::test]
async fn a_lost_request_is_sent_again_only_once_a_later_delivery_is_listed() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let caller = Caller::new(&app, api, opco);
        let earlier = caller.deliver(&Sample::of(kind)).await;
        caller.meet(lost_request());
        let id = caller.submit(&Sample::of(kind)).await;
        caller.assert_keeps_looking(&id).await;

        let witness = caller.deliver(&Sample::of(kind)).await;
        let job = caller.completed(&id).await;
        assert_eq!(caller.records(), [&earlier, &witness, &job].map(number_of));
    }
}

#[tokio::test]
async fn a_witness_is_a_delivery_of_the_same_tenant_in_the_same_list() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, V2_OPCO);
        caller.meet(lost_request());
        let id = caller.submit(&Sample::dossier()).await;
        caller.waiting(&id, "lookup").await;

        caller.add_past(&Sample::dossier(), "TRANSMIS", Duration::ZERO);
        let (stranger, dossier, facture) =
            (Caller::new(&app, api, V2_OPCO), Sample::dossier(), Sample::of(Kind::Facture));
        tokio::join!(stranger.deliver(&dossier), caller.deliver(&facture));
        caller.assert_keeps_looking(&id).await;
        assert_eq!(caller.stored(), ["/v1/factures"]);
    }
}

#[tokio::test]
async fn with_no_witness_a_lost_request_is_sent_again_after_absent_after() {
    const ABSENT_AFTER: Duration = Duration::from_secs(2);
    let app = quick().set("jobs.absent_after", format!("{ABSENT_AFTER:?}")).start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_request());
        let job = caller.deliver(&Sample::dossier()).await;
        assert_eq!(caller.records(), [number_of(&job)]);
        let [lost, second] = &caller.writes()[..] else { panic!("expected two calls: {job}") };
        assert!((second.time - lost.time).to_std().unwrap() >= ABSENT_AFTER);
    }
}

#[tokio::test]
async fn a_second_call_that_is_rejected_as_a_duplicate_recovers_the_first() {
    let app = impatient().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        app.sim.configure(opco, |opco| (opco.refuse_duplicates, opco.read_lag) = (true, DAY));
        let caller = Caller::new(&app, api, opco);
        caller.meet(lost_reply());
        let second_call = caller.meet(Rule::writes().hold());
        let id = caller.submit(&Sample::of(kind)).await;
        until("the second call", async || caller.writes().len() == 2).await;
        set_lag(&app, opco, Duration::ZERO);
        app.sim.release(second_call);

        let job = caller.completed(&id).await;
        assert_eq!(caller.writes()[1].status(), Some(400));
        assert_eq!(caller.records(), [number_of(&job)]);
    }
}

#[tokio::test]
async fn a_rejection_after_a_doubted_call_is_reported_once_a_look_up_has_found_nothing() {
    let app = impatient().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_request());
        caller.meet(Rule::writes().answer(400, json!({ "description": "SIRET inconnu" })));
        assert_failed(&caller.outcome(&Sample::dossier()).await, "OPCO_REJECTED", &["SIRET inconnu"]);

        let calls = app.sim.calls(|call| call.api_key == caller.cfa.key && !is_status_read(call));
        let methods = Vec::from_iter(calls.iter().map(|call| &call.method));
        assert_eq!(methods, ["POST", "GET", "GET", "POST", "GET", "GET"]);
    }
}
