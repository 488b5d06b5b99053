//! New paperwork is never taken for a repeat, however much it resembles what was sent.

use super::*;

/// Delivers each in turn, and asserts that the OPCO holds each under its own job's number.
async fn assert_all_are_sent(caller: &Caller, samples: &[Sample]) {
    let mut numbers = Vec::new();
    for sample in samples {
        numbers.push(number_of(&caller.deliver(sample).await).to_owned());
    }
    assert_eq!(caller.records(), numbers);
}

#[tokio::test]
async fn twins_at_one_employer_each_get_a_dossier() {
    let app = quick().start().await;
    let twins = || {
        let first = Sample::dossier();
        [twin_of(&first), first]
    };
    for api in Api::BOTH {
        let without_nir = twins().map(|twin| twin.without("/cerfa/apprenti/nir"));
        let with_placeholder = twins().map(|twin| twin.with("/cerfa/apprenti/nir", "2070399999999"));
        for pair in [twins(), without_nir, with_placeholder] {
            assert_all_are_sent(&Caller::new(&app, api, OPCO), &pair).await;
        }
    }
}

#[tokio::test]
async fn an_apprentices_other_contracts_are_sent() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let first = Sample::dossier();
        let contracts = [
            first.clone().with("/cerfa/employeur/siret", "00058392200026"),
            first.clone().with("/cerfa/contrat/dateDebutContrat", "2026-09-02T00:00:00Z"),
            first.clone().with("/cerfa/contrat/typeContratApp", 21),
            first,
        ];
        assert_all_are_sent(&Caller::new(&app, api, OPCO), &contracts).await;
    }
}

#[tokio::test]
async fn two_amendments_of_one_contract_are_both_sent_and_neither_twice() {
    let app = quick().start().await;
    for (api, opco) in through_both([OPCO, V2_OPCO]) {
        let (caller, contract) = (Caller::new(&app, api, opco), Sample::dossier());
        let first = amendment_of(&contract);
        assert_all_are_sent(&caller, &[contract, first.clone(), with_second_maitre(&first)]).await;

        assert_eq!(number_of(&caller.deliver(&first).await), caller.records()[1]);
        assert_eq!(caller.records().len(), 3);
    }
}

#[tokio::test]
async fn what_the_opco_has_refused_or_cancelled_can_be_sent_again() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED) {
        let (caller, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let refused = caller.deliver(&sample).await;
        caller.set_state(number_of(&refused), "REFUSE");
        let cancelled = caller.deliver(&sample).await;
        caller.set_state(number_of(&cancelled), "ANNULE");
        let live = caller.deliver(&corrected(&sample)).await;

        assert_duplicate(&caller.outcome(&corrected(&sample)).await, &live);
        assert_eq!(caller.records(), [&refused, &cancelled, &live].map(number_of));
    }
}

#[tokio::test]
async fn what_the_opco_rejected_outright_can_be_sent_again() {
    let app = quick().start().await;
    for (api, kind) in through_both([Kind::Dossier, Kind::Facture]) {
        let (caller, sample) = (Caller::new(&app, api, OPCO), Sample::of(kind));
        caller.meet(Rule::writes().fail(400).times(1));
        assert_failed(&caller.outcome(&sample).await, "OPCO_REJECTED", &[]);
        assert_all_are_sent(&caller, &[sample]).await;
    }
}

#[tokio::test]
async fn an_invoice_number_can_be_used_again_next_year_or_by_another_issuer() {
    let app = quick().start().await;
    for (api, opco) in through_both([OPCO, V2_OPCO]) {
        let facture = Sample::of(Kind::Facture);
        let factures = [
            facture.clone().with("/dateEmission", "2025-10-05"),
            facture.clone().with("/siretEmetteur", "00041726100013"),
            facture,
        ];
        assert_all_are_sent(&Caller::new(&app, api, opco), &factures).await;
    }
}

#[tokio::test]
async fn a_convention_certificat_or_document_with_another_file_is_sent() {
    let app = quick().start().await;
    for (api, kind) in through_both([Kind::Convention, Kind::Certificat, Kind::Document]) {
        let (caller, sample) = (Caller::new(&app, api, OPCO), Sample::of(kind));
        caller.deliver(&sample).await;
        caller.deliver(&sample.with_file(&Sample::of(kind).file().unwrap())).await;
        assert_eq!(caller.stored().len(), 2, "{kind:?}");
    }
}

#[tokio::test]
async fn what_one_opco_holds_is_sent_to_another() {
    let app = quick().start().await;
    for (api, kind) in through_both(Kind::PLAIN) {
        let (mut caller, sample) = (Caller::new(&app, api, OPCO), Sample::of(kind));
        caller.deliver(&sample).await;
        caller.cfa = caller.cfa.at(V2_OPCO);
        caller.deliver(&sample).await;
        assert_eq!(Vec::from_iter(caller.writes().iter().map(|call| call.opco)), [OPCO, V2_OPCO]);
    }
}
