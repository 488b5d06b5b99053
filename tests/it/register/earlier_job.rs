//! A job waits while another is sending the same paperwork, or may have sent it.

use super::*;

/// Returns the job whose outcome is unknown, and the id of its repeat, which waits for it.
async fn unresolved_and_repeated(caller: &Caller, facture: &Sample) -> (Value, String) {
    let first = caller.unresolved(facture).await;
    let second = caller.submit_with(facture, Options::key("another key")).await;
    let wait = caller.waiting(&second, "earlier-job").await["wait"].take();
    assert!(wait["message"].as_str().unwrap().contains(id_of(&first)), "{wait}");
    (first, second)
}

#[tokio::test]
async fn a_repeat_waits_for_an_unknown_outcome_and_takes_the_number_that_a_person_finds() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let (first, second) = unresolved_and_repeated(&caller, &Sample::of(Kind::Facture)).await;
        let result = json!({ "numeroInterneFacture": caller.records()[0] });
        let arrived = json!({ "resolution": "arrived", "result": result });
        let first = caller.resolve(id_of(&first), arrived).await.unwrap();

        assert_duplicate(&caller.ended(&second).await, &first);
        assert_eq!(caller.records(), [number_of(&first)]);
    }
}

#[tokio::test]
async fn a_repeat_is_sent_once_the_first_is_abandoned() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_request());
        let facture = Sample::of(Kind::Facture);
        let first = caller.outcome(&facture).await;
        let second = caller.submit(&facture).await;
        caller.waiting(&second, "earlier-job").await;
        caller.resolve(id_of(&first), json!({ "resolution": "abandon" })).await.unwrap();

        let second = caller.completed(&second).await;
        assert_eq!(second["duplicateOf"], Value::Null);
        assert_eq!(caller.records(), [number_of(&second)]);
    }
}

#[tokio::test]
async fn a_repeat_does_not_overtake_the_first_when_that_is_sent_again() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let (first, second) = unresolved_and_repeated(&caller, &Sample::of(Kind::Facture)).await;
        caller.resolve(id_of(&first), json!({ "resolution": "resend" })).await.unwrap();

        assert_duplicate(&caller.ended(&second).await, &caller.completed(id_of(&first)).await);
        assert_eq!(caller.writes().len(), 2);
    }
}

#[tokio::test]
async fn a_correction_waits_for_a_call_in_flight_and_goes_only_if_that_is_rejected() {
    let app = quick().start().await;
    for (api, is_rejected) in through_both([true, false]) {
        let (caller, dossier) = (Caller::new(&app, api, OPCO), Sample::dossier());
        let ending = if is_rejected { Rule::writes().fail(400) } else { Rule::writes() };
        let held = caller.meet(ending.hold().times(1));
        let first = caller.submit(&dossier).await;
        until("the first call", async || caller.writes().len() == 1).await;
        let second = caller.submit(&corrected(&dossier)).await;
        caller.waiting(&second, "earlier-job").await;
        app.sim.release(held);

        let (first, second) = (caller.ended(&first).await, caller.ended(&second).await);
        if is_rejected {
            assert_eq!(caller.records(), [number_of(&second)]);
        } else {
            assert_failed(&second, "ALREADY_SENT", &[id_of(&first)]);
            assert_eq!(caller.records(), [number_of(&first)]);
        }
    }
}

#[tokio::test]
async fn jobs_that_wait_for_an_earlier_one_hold_no_slot() {
    let app = quick().set_opcos("concurrency", 1).start().await;
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Facture));
        let (_, second) = unresolved_and_repeated(&caller, &facture).await;
        let third = caller.submit(&facture).await;
        caller.waiting(&third, "earlier-job").await;

        caller.deliver(&Sample::of(Kind::Facture)).await;
        for id in [second, third] {
            assert_eq!(caller.job(&id).await["wait"]["reason"], "earlier-job");
        }
        assert_eq!(app.writes_of(&facture).len(), 1);
    }
}
