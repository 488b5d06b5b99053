//! A look-up at an OPCO that does not give a dossier back as it was sent.

use opco_relay::simulator::NirDisplay;

use super::*;

const HIDDEN_NIRS: [NirDisplay; 2] = [NirDisplay::Omitted, NirDisplay::Masked];

#[tokio::test]
async fn a_name_folded_to_ascii_is_recovered_with_no_nir_to_go_by() {
    let app = impatient().start().await;
    for (api, nir) in through_both(HIDDEN_NIRS) {
        app.sim.configure(OPCO, |opco| (opco.fold_names, opco.nir) = (true, nir));
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_reply());
        let job = caller.deliver(&Sample::dossier().with("/cerfa/apprenti/nom", "Yıldızoğlu")).await;
        assert_eq!(caller.records(), [number_of(&job)]);
    }
}

#[tokio::test]
async fn a_first_name_that_was_cut_is_left_to_a_person_and_is_no_absence() {
    let app = impatient().start().await;
    for (api, nir) in through_both(HIDDEN_NIRS) {
        app.sim.configure(OPCO, |opco| (opco.max_name_length, opco.nir) = (Some(15), nir));
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_reply());
        let job =
            caller.outcome(&Sample::dossier().with("/cerfa/apprenti/prenom", "Marie-Charlotte-Zoé")).await;
        let [number] = &caller.records()[..] else { panic!("it was sent again: {job}") };
        assert_failed(&job, "OUTCOME_UNKNOWN", &[number]);
    }
}

#[tokio::test]
async fn a_start_at_french_midnight_that_is_kept_as_the_utc_day_is_recovered() {
    let app = impatient().start().await;
    for (api, nir) in through_both([NirDisplay::Whole, NirDisplay::Omitted]) {
        app.sim.configure(OPCO, |opco| (opco.utc_days, opco.nir) = (true, nir));
        let caller = Caller::new(&app, api, OPCO);
        caller.meet(lost_reply());
        let dossier = Sample::dossier()
            .with("/cerfa/contrat/dateDebutContrat", "2026-09-01T00:00:00+02:00")
            .with("/cerfa/apprenti/dateNaissance", "2007-03-14T00:00:00+01:00");
        let job = caller.deliver(&dossier).await;
        assert_eq!(caller.records(), [number_of(&job)]);
    }
}

#[tokio::test]
async fn a_twins_dossier_is_not_taken_for_ours_when_no_nir_is_shown() {
    let app = impatient().start().await;
    for (api, nir) in through_both(HIDDEN_NIRS) {
        app.sim.configure(OPCO, |opco| (opco.fold_names, opco.nir) = (true, nir));
        let (caller, dossier) = (Caller::new(&app, api, OPCO), Sample::dossier());
        let twin = caller.add_past(&twin_of(&dossier), "TRANSMIS", Duration::ZERO);
        caller.meet(lost_request());
        let job = caller.deliver(&dossier).await;
        assert_eq!(caller.records(), [&twin, number_of(&job)]);
    }
}
