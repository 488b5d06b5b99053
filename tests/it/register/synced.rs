//! Paperwork that reached the OPCO by another way, and that the register knows only from a sync.

use super::*;

/// A new tenant who has synced, and the number under which the OPCO holds `sample`.
async fn synced(app: &App, api: Api, opco: &'static str, sample: &Sample, etat: &str) -> (Caller, String) {
    let caller = Caller::new(app, api, opco);
    let number = caller.add_past(sample, etat, 10 * DAY);
    caller.sync().await;
    (caller, number)
}

#[tokio::test]
async fn the_same_content_completes_with_the_opcos_number_and_no_call() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let sample = Sample::of(kind);
        let (caller, number) = synced(&app, api, opco, &sample, "TRANSMIS").await;
        let job = caller.deliver(&sample).await;
        assert_eq!((number_of(&job), &job["duplicateOf"]), (&*number, &Value::Null));
        assert_eq!(steps(&job, "recovered"), json!([true]));
        assert_eq!(caller.records(), [number]);
    }
}

#[tokio::test]
async fn other_content_fails_with_already_sent_which_names_the_number() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let sample = Sample::of(kind);
        let (caller, number) = synced(&app, api, opco, &sample, "TRANSMIS").await;
        assert_failed(&caller.outcome(&corrected(&sample)).await, "ALREADY_SENT", &[&number]);
        assert_eq!(caller.records(), [number]);
    }
}

#[tokio::test]
async fn what_was_refused_before_the_sync_or_since_is_sent() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        for etat_at_the_sync in ["REFUSE", "TRANSMIS"] {
            let sample = Sample::of(kind);
            let (caller, refused) = synced(&app, api, opco, &sample, etat_at_the_sync).await;
            caller.set_state(&refused, "REFUSE");
            let job = caller.deliver(&sample).await;
            assert_eq!(caller.records(), [&refused, number_of(&job)]);
        }
    }
}

#[tokio::test]
async fn a_twin_an_amendment_and_a_later_contract_are_sent() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let contract = Sample::dossier();
        let (caller, _) = synced(&app, api, OPCO, &contract, "ENGAGE").await;
        caller.add_past(&amendment_of(&contract), "ENGAGE", DAY);
        caller.sync().await;

        let later = contract.clone().with("/cerfa/contrat/dateDebutContrat", "2026-10-01T00:00:00Z");
        for new in [twin_of(&contract), with_second_maitre(&amendment_of(&contract)), later] {
            let job = caller.deliver(&new).await;
            assert_eq!(caller.records().last().unwrap(), number_of(&job));
        }
        assert_eq!(caller.records().len(), 5);
    }
}

#[tokio::test]
async fn the_number_of_an_invoice_that_was_paid_last_year_can_be_used_again() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, V2_OPCO), issued_today(Sample::of(Kind::Facture)));
        let paid = caller.add_past(&facture, "REGLE", 366 * DAY);
        caller.sync().await;
        let job = caller.deliver(&facture).await;
        assert_eq!(caller.records(), [&paid, number_of(&job)]);
    }
}

#[tokio::test]
async fn a_composite_adds_its_other_steps_to_a_dossier_that_the_opco_holds() {
    let app = quick().start().await;
    for (api, opco) in through_both([OPCO, V2_OPCO]) {
        let composite = Sample::composite(&[Kind::Convention, Kind::Facture]);
        let dossier = Sample { body: composite.body["dossier"].clone(), ..Sample::dossier() };
        let (caller, number) = synced(&app, api, opco, &dossier, "ENGAGE").await;
        assert_eq!(number_of(&caller.deliver(&composite).await), number);
        assert_eq!(caller.stored(), ["/v1/conventions", "/v1/factures"]);
        assert_eq!(caller.writes()[0].json()["numeroInterneDossier"], number);
    }
}
