//! A look-up among records that are older than any job, and that resemble the paperwork in doubt.

use super::*;

/// Asserts that paperwork whose first call is not stored is delivered by its second.
async fn assert_sent_again(caller: &Caller, sample: &Sample, older: &str) {
    caller.meet(lost_request());
    let job = caller.deliver(sample).await;
    assert_eq!(caller.records(), [older, number_of(&job)]);
}

/// Asserts that paperwork whose first call is not stored waits for a person, who is told of `older`.
async fn assert_left_to_a_person(caller: &Caller, sample: &Sample, older: &str) {
    caller.meet(lost_request());
    assert_failed(&caller.outcome(sample).await, "OUTCOME_UNKNOWN", &[older]);
    assert_eq!(caller.records(), [older]);
}

async fn assert_recovered(caller: &Caller, sample: &Sample, older: &str) {
    caller.meet(lost_reply());
    let job = caller.deliver(sample).await;
    assert_eq!(steps(&job, "recovered"), json!([true]));
    assert_eq!(caller.records(), [older, number_of(&job)]);
}

#[tokio::test]
async fn a_correction_is_not_completed_by_its_refused_original() {
    let app = impatient().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let (caller, original) = (Caller::new(&app, api, opco), Sample::of(kind));
        let refused = caller.add_past(&original, "REFUSE", 90 * DAY);
        assert_sent_again(&caller, &corrected(&original), &refused).await;
    }
}

#[tokio::test]
async fn a_refused_invoice_that_the_list_cannot_tell_from_ours_is_left_to_a_person() {
    let app = impatient().start().await;
    for api in Api::BOTH {
        let (caller, original) = (Caller::new(&app, api, V2_OPCO), Sample::of(Kind::Facture));
        let refused = caller.add_past(&original, "REFUSE", 90 * DAY);
        assert_left_to_a_person(&caller, &original.with("/lignes/0/numeroEcheance", 2), &refused).await;
    }
}

#[tokio::test]
async fn a_refused_record_that_a_read_showed_before_the_call_is_left_aside() {
    let app = impatient().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let (caller, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let refused = caller.add_past(&sample, "REFUSE", Duration::ZERO);
        caller.sync().await;
        assert_sent_again(&caller, &sample, &refused).await;
    }
}

#[tokio::test]
async fn a_facture_is_not_completed_by_last_years_paid_invoice_of_that_number() {
    let app = impatient().start().await;
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, V2_OPCO), issued_today(Sample::of(Kind::Facture)));
        let paid = caller.add_past(&facture, "REGLE", 366 * DAY);
        assert_sent_again(&caller, &facture, &paid).await;
    }
}

#[tokio::test]
async fn an_amendment_that_only_adds_a_maitre_is_not_completed_by_the_one_before() {
    let app = impatient().start().await;
    for api in Api::BOTH {
        let earlier = amendment_of(&Sample::dossier());
        // A V2 list says that the earlier one has not changed since the call. A V1 list does not.
        let caller = Caller::new(&app, api, V2_OPCO);
        let number = caller.add_past(&earlier, "ENGAGE", 90 * DAY);
        assert_sent_again(&caller, &with_second_maitre(&earlier), &number).await;

        let caller = Caller::new(&app, api, OPCO);
        let number = caller.add_past(&earlier, "ENGAGE", 90 * DAY);
        assert_left_to_a_person(&caller, &with_second_maitre(&earlier), &number).await;
    }
}

#[tokio::test]
async fn an_amendment_that_arrived_is_recovered_beside_an_older_one() {
    let app = impatient().start().await;
    for (api, opco) in through_both([OPCO, V2_OPCO]) {
        let shorter = amendment_of(&Sample::dossier());
        let longer = with_second_maitre(&shorter);
        for (older, ours) in [(&shorter, &longer), (&longer, &shorter)] {
            let caller = Caller::new(&app, api, opco);
            assert_recovered(&caller, ours, &caller.add_past(older, "ENGAGE", DAY / 2)).await;
        }
    }
}

#[tokio::test]
async fn a_facture_that_arrived_is_recovered_beside_a_paid_invoice_with_no_reference() {
    let app = impatient().start().await;
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, V2_OPCO), issued_today(Sample::of(Kind::Facture)));
        let paid = caller.add_past(&facture.clone().without("/numero"), "REGLE", Duration::ZERO);
        assert_recovered(&caller, &facture, &paid).await;
    }
}

#[tokio::test]
async fn a_correction_that_arrived_is_recovered_beside_its_refused_original() {
    let app = impatient().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let (caller, original) = (Caller::new(&app, api, opco), Sample::of(kind));
        let refused = caller.add_past(&original, "REFUSE", DAY / 2);
        assert_recovered(&caller, &corrected(&original), &refused).await;
    }
}
