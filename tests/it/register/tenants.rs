//! No tenant can learn of another's paperwork, or hold it up, by submitting the same.

use super::*;

const CASES: [(&str, Kind); 5] = [
    (OPCO, Kind::Dossier),
    (OPCO, Kind::Facture),
    (OPCO, Kind::Convention),
    (V2_OPCO, Kind::Dossier),
    (V2_OPCO, Kind::Facture),
];

/// Every revision of a completed job, without the ids, subject, numbers and times that differ between any two jobs.
async fn history(caller: &Caller, id: &str) -> Vec<String> {
    let job = caller.completed(id).await;
    let own = [&job["jobId"]].into_iter().chain(job["result"].as_object().unwrap().values());
    let own = Vec::from_iter(own.map(Value::to_string));
    let events = caller.cfa.get(&format!("jobs/{id}/events")).header("last-event-id", 0).events().await;
    let anonymous = |Event { data: mut revision, .. }| {
        revision.as_object_mut().unwrap().retain(|field, _| !field.ends_with("At") && field != "subject");
        own.iter().fold(revision.to_string(), |text, value| text.replace(value, "_"))
    };
    events.rest().await.into_iter().map(anonymous).collect()
}

/// Asserts that a new tenant's `sample` is sent, and that its job reads like one for paperwork that nobody has.
async fn assert_goes_as_if_new(app: &App, api: Api, opco: &'static str, sample: &Sample) {
    let stranger = Caller::new(app, api, opco);
    let known = history(&stranger, &stranger.submit(sample).await).await;
    assert_eq!(stranger.stored().len(), 1);
    assert_eq!(known, history(&stranger, &stranger.submit(&Sample::of(sample.kind)).await).await);
    assert!(known.len() >= 3, "{known:?}");
}

#[tokio::test]
async fn what_another_tenant_has_delivered_leaves_no_trace() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(CASES) {
        let (owner, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let first = owner.deliver(&sample).await;
        assert_goes_as_if_new(&app, api, opco, &sample).await;
        if kind != Kind::Convention {
            assert_goes_as_if_new(&app, api, opco, &corrected(&sample)).await;
        }
        assert_duplicate(&owner.outcome(&sample).await, &first);
    }
}

#[tokio::test]
async fn another_tenants_call_in_flight_holds_nothing_up() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(CASES) {
        let (owner, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let held = owner.meet(Rule::writes().hold());
        let id = owner.submit(&sample).await;
        until("the call", async || owner.writes().len() == 1).await;
        assert_goes_as_if_new(&app, api, opco, &sample).await;
        app.sim.release(held);
        assert_eq!(owner.completed(&id).await["attempts"], 1);
    }
}

#[tokio::test]
async fn another_tenants_look_up_holds_nothing_up_and_is_not_settled_by_our_copy() {
    let app = quick().start().await;
    app.keep_status_up();
    for (api, (opco, kind)) in through_both(LISTED) {
        let (owner, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        owner.meet(lost_reply());
        let listing = owner.meet(Rule::reads().hold());
        let id = owner.submit(&sample).await;
        owner.waiting(&id, "lookup").await;
        assert_goes_as_if_new(&app, api, opco, &sample).await;

        app.sim.release(listing);
        assert_eq!(owner.records(), [number_of(&owner.completed(&id).await)]);
    }
}

#[tokio::test]
async fn another_tenants_unknown_outcome_holds_nothing_up() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (owner, facture) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Facture));
        let job = owner.unresolved(&facture).await;
        assert_goes_as_if_new(&app, api, OPCO, &facture).await;
        assert_eq!(owner.job(id_of(&job)).await, job);
    }
}

#[tokio::test]
async fn resolving_with_another_tenants_number_neither_reveals_nor_changes_its_entry() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let [owner, stranger] = [(); 2].map(|()| Caller::new(&app, api, OPCO));
        let facture = Sample::of(Kind::Facture);
        let delivered = owner.deliver(&facture).await;
        let job = stranger.unresolved(&facture).await;
        let result = json!({ "numeroInterneFacture": number_of(&delivered) });
        stranger.resolve(id_of(&job), json!({ "resolution": "arrived", "result": result })).await.unwrap();
        assert_duplicate(&owner.outcome(&facture).await, &delivered);
    }
}

#[tokio::test]
async fn a_wrong_number_from_another_tenants_resolve_does_not_swallow_our_paperwork() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let [owner, stranger] = [(); 2].map(|()| Caller::new(&app, api, opco));
        let (unrelated, sample) = (owner.deliver(&Sample::of(kind)).await, Sample::of(kind));
        stranger.meet(lost_request());
        let id = stranger.submit(&sample).await;
        stranger.waiting(&id, "lookup").await;
        let arrived = json!({ "resolution": "arrived", "result": unrelated["result"] });
        stranger.resolve(&id, arrived).await.unwrap();

        let job = owner.deliver(&sample).await;
        assert_eq!(owner.records(), [&unrelated, &job].map(number_of), "{job}");
    }
}
