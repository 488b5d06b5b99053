//! Paperwork that a job has delivered is not sent again.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn the_readmes_request_made_twice_makes_one_dossier_at_default_settings() {
    let app = default_settings().start().await;
    let dossier = Sample { body: serde_json::from_str(Kind::Dossier.text()).unwrap(), ..Sample::dossier() };
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let first = caller.deliver(&dossier).await;
        assert_eq!(first["duplicateOf"], Value::Null);
        assert_duplicate(&caller.outcome(&dossier).await, &first);
        assert_eq!(caller.records(), [number_of(&first)]);
    }
}

#[tokio::test]
async fn every_kind_is_sent_once_and_its_repeats_name_the_first_job() {
    let app = quick().start().await;
    for (api, opco) in through_both([OPCO, V2_OPCO]) {
        for kind in Kind::PLAIN {
            let (caller, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
            let first = caller.deliver(&sample).await;
            for _ in 0..2 {
                assert_duplicate(&caller.outcome(&sample).await, &first);
            }
            assert_eq!(caller.writes().len(), 1, "{kind:?}");
        }
    }
}

#[tokio::test]
async fn fifty_equal_dossiers_at_once_over_two_replicas_make_one_call() {
    let app = Setup::new().replicas(2).start().await;
    for api in Api::BOTH {
        let (caller, dossier) = (Caller::new(&app, api, OPCO), Sample::dossier());
        let mut callers = [caller.clone(), caller.clone()];
        callers[1].cfa = caller.cfa.via(&app.replicas[1]);
        let jobs = join_all(callers.iter().cycle().take(50).map(|caller| caller.deliver(&dossier))).await;

        let (senders, repeats): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job["duplicateOf"].is_null());
        assert_eq!((senders.len(), repeats.len(), caller.writes().len()), (1, 49, 1));
        assert_eq!(caller.records(), [number_of(senders[0])]);
        repeats.iter().for_each(|repeat| assert_duplicate(repeat, senders[0]));
    }
}

#[tokio::test]
async fn a_repeat_is_known_after_the_first_job_has_expired() {
    let mut app = quick().start().await;
    let mut delivered = Vec::new();
    for (api, kind) in through_both(Kind::PLAIN) {
        let (caller, sample) = (Caller::new(&app, api, OPCO), Sample::of(kind));
        delivered.push((caller.deliver(&sample).await, caller, sample));
    }
    app.expire_jobs().await;
    for (first, caller, sample) in delivered {
        assert_duplicate(&caller.outcome(&sample).await, &first);
        assert_eq!(caller.writes().len(), 1);
    }
}

#[tokio::test]
async fn a_facture_whose_pdf_was_made_again_is_a_repeat() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Facture));
        let first = caller.deliver(&facture).await;
        let other_pdf = Sample::of(Kind::Facture).file().unwrap();
        assert_duplicate(&caller.outcome(&facture.with_file(&other_pdf)).await, &first);
        assert_eq!(caller.records(), [number_of(&first)]);
    }
}

#[tokio::test]
async fn other_content_fails_with_already_sent_which_names_the_job_and_the_number() {
    let app = quick().start().await;
    for (api, (opco, kind)) in through_both(LISTED.into_iter().chain([(OPCO, Kind::Facture)])) {
        let (caller, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let first = caller.deliver(&sample).await;
        let second = caller.outcome(&corrected(&sample)).await;
        assert_failed(&second, "ALREADY_SENT", &[id_of(&first), number_of(&first), "allowDuplicate"]);
        assert_eq!(caller.records(), [number_of(&first)]);
    }
}

#[tokio::test]
async fn allow_duplicate_sends_the_same_content_or_another() {
    let app = quick().start().await;
    let allowed = Options { allow_duplicate: true, ..Options::default() };
    for (api, kind) in through_both([Kind::Dossier, Kind::Facture]) {
        let (caller, sample) = (Caller::new(&app, api, OPCO), Sample::of(kind));
        let mut jobs = vec![caller.deliver(&sample).await];
        for again in [sample.clone(), corrected(&sample)] {
            jobs.push(caller.completed(&caller.submit_with(&again, allowed).await).await);
        }
        assert_eq!(caller.records(), Vec::from_iter(jobs.iter().map(number_of)));

        // What was let through is in the register like any other delivery.
        assert_duplicate(&caller.outcome(&corrected(&sample)).await, &jobs[2]);
    }
}

#[tokio::test]
async fn a_renewed_key_that_the_relay_was_not_told_of_repeats_nothing() {
    let app = quick().start().await;
    let composites = [(OPCO, Kind::Composite), (V2_OPCO, Kind::Composite)];
    for (api, (opco, kind)) in through_both(LISTED.into_iter().chain(composites)) {
        let (old, sample) = (Caller::new(&app, api, opco), Sample::of(kind));
        let first = old.deliver(&sample).await;
        let renewed = old.with_renewed_key(&app);
        assert_duplicate(&renewed.outcome(&sample).await, &first);
        assert_eq!(renewed.writes().len(), 0);
    }
}

#[tokio::test]
async fn a_replaced_key_repeats_nothing_even_where_the_opco_has_no_list() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (old, facture) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Facture));
        let first = old.deliver(&facture).await;
        let renewed = old.with_renewed_key(&app);
        old.replace_key(&renewed).await;
        assert_duplicate(&renewed.outcome(&facture).await, &first);
        assert_eq!(renewed.writes().len(), 0);
    }
}
