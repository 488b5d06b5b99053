//! Checks in which the register has an entry, and the OPCO or the request says less than it might.

use super::*;

#[tokio::test]
async fn a_resend_whose_read_is_refused_is_neither_completed_nor_sent_and_can_be_repeated() {
    let app = quick().set("jobs.attempts", 1).start().await;
    app.keep_status_up();
    for (api, (opco, kind)) in through_both(LISTED) {
        let (caller, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let refused = caller.deliver(&sample).await;
        caller.set_state(number_of(&refused), "REFUSE");
        let unreadable = caller.meet(Rule::reads().fail(400));
        let id = caller.submit_with(&sample, Options::key("again")).await;
        assert_failed(&caller.ended(&id).await, "OPCO_UNAVAILABLE", &["could not be asked"]);

        app.sim.release(unreadable);
        let job = caller.completed(&caller.submit_with(&sample, Options::key("again")).await).await;
        assert_eq!(caller.records(), [number_of(&refused), number_of(&job)]);
    }
}

#[tokio::test]
async fn a_contract_that_was_sent_with_no_nir_is_not_sent_again_with_one() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, with_nir) = (Caller::new(&app, api, OPCO), Sample::dossier());
        let first = caller.deliver(&with_nir.clone().with("/cerfa/apprenti/nir", "2070399999999")).await;
        caller.sync().await;
        assert_failed(&caller.outcome(&with_nir).await, "ALREADY_SENT", &[id_of(&first)]);
        let twin = caller.deliver(&twin_of(&with_nir)).await;
        assert_eq!(caller.records(), [number_of(&first), number_of(&twin)]);
    }
}

#[tokio::test]
async fn a_synced_amendment_to_which_the_opco_added_a_field_is_not_sent_again() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, amendment) = (Caller::new(&app, api, OPCO), amendment_of(&Sample::dossier()));
        let held = amendment.clone().with("/cerfa/employeur/libelleIdcc", "Bâtiment");
        let number = caller.add_past(&held, "ENGAGE", DAY);
        caller.sync().await;
        assert_failed(&caller.outcome(&amendment).await, "ALREADY_SENT", &[&number]);
    }
}

#[tokio::test]
async fn reads_that_always_fail_for_another_tenants_record_hold_nothing_up() {
    let app = quick().start().await;
    app.keep_status_up();
    for (api, (opco, kind)) in through_both(LISTED) {
        let ([owner, stranger], sample) = ([(); 2].map(|()| Caller::new(&app, api, opco)), Sample::of(kind));
        owner.deliver(&sample).await;
        stranger.meet(Rule::reads().fail(500));
        let job = stranger.deliver(&sample).await;
        assert_eq!(stranger.records(), [number_of(&job)]);
    }
}
