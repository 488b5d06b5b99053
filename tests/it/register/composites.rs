//! A composite that is submitted again sends only the steps that the OPCO lacks.

use super::*;

fn composite() -> Sample {
    Sample::composite(&[Kind::Convention, Kind::Facture])
}

fn with_corrected_facture(composite: Sample) -> Sample {
    composite.with("/facture/dateEmission", "2026-10-06")
}

/// Returns the failed job.
async fn rejected_at_its_facture(caller: &Caller, composite: &Sample) -> Value {
    caller.meet(Rule::post("/v1/factures").fail(400).times(1));
    let job = caller.ended(&caller.submit_with(composite, Options::key("first")).await).await;
    assert_eq!(steps(&job, "status"), json!(["completed", "completed", "failed"]), "{job}");
    job
}

#[tokio::test]
async fn corrected_under_a_new_key_it_sends_only_the_facture() {
    let app = quick().start().await;
    let v1: &[&str] = &["/v1/dossiers", "/v1/conventions", "/v1/factures"];
    for (api, (opco, paths)) in through_both([(OPCO, v1), (V2_OPCO, &["/v2/dossiers", "/v1/factures"])]) {
        let (caller, composite) = (Caller::new(&app, api, opco), composite());
        let first = rejected_at_its_facture(&caller, &composite).await;
        let second = caller.submit_with(&with_corrected_facture(composite), Options::key("second")).await;
        let second = caller.completed(&second).await;

        assert_eq!(caller.stored(), paths);
        assert_eq!(steps(&second, "duplicateOf"), json!([id_of(&first), id_of(&first), null]));
        assert_eq!(second["duplicateOf"], Value::Null);
        let writes = caller.writes();
        let cited = &writes.last().unwrap().json()["lignes"][0]["numeroDossier"];
        assert_eq!(*cited, writes[0].created["numeroExterne"]);
    }
}

#[tokio::test]
async fn with_the_short_convention_of_v2_it_goes_on_after_a_rejected_facture() {
    let app = quick().start().await;
    for (api, names_the_first_job) in through_both([true, false]) {
        let sections = ["employeur", "apprenti", "contrat", "organismeFormation", "formation"];
        let short =
            sections.iter().fold(composite(), |all, name| all.without(&format!("/convention/{name}")));
        let caller = Caller::new(&app, api, V2_OPCO);
        let first = rejected_at_its_facture(&caller, &short).await;

        let resumes = if names_the_first_job { id_of(&first) } else { "" };
        let options = Options { resumes, ..Options::default() };
        caller.completed(&caller.submit_with(&with_corrected_facture(short), options).await).await;
        assert_eq!(caller.stored(), ["/v2/dossiers", "/v1/factures"]);
    }
}

#[tokio::test]
async fn a_convention_that_travelled_with_its_v2_dossier_counts_as_delivered() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, composite) = (Caller::new(&app, api, V2_OPCO), Sample::composite(&[Kind::Convention]));
        // By itself, a convention must name the apprentice and the dossier as the cerfa and the OPCO do.
        let nom_usage = composite.body["dossier"]["cerfa"]["apprenti"]["nomUsage"].clone();
        let composite = composite.with("/convention/apprenti/nomUsage", nom_usage);
        let first = caller.deliver(&composite).await;
        assert_duplicate(&caller.outcome(&composite).await, &first);

        let body = composite.body["convention"].clone();
        let alone = Sample { kind: Kind::Convention, body, ..composite };
        let alone = caller.deliver(&alone.with("/numeroInterneDossier", number_of(&first))).await;
        assert_eq!(alone["duplicateOf"], id_of(&first), "{alone}");
        assert_eq!(caller.stored(), ["/v2/dossiers"]);
    }
}

#[tokio::test]
async fn a_changed_convention_goes_without_its_v2_dossier_and_only_once() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, composite) = (Caller::new(&app, api, V2_OPCO), Sample::composite(&[Kind::Convention]));
        let first = caller.deliver(&composite).await;
        let changed = composite.with("/convention/couts/nombreRepasTotaux", 75);
        let second = caller.deliver(&changed).await;
        assert_eq!(steps(&second, "duplicateOf"), json!([id_of(&first), null]));
        let third = caller.deliver(&changed).await;
        assert_eq!(steps(&third, "duplicateOf"), json!([id_of(&first), id_of(&second)]));

        assert_eq!(caller.stored(), ["/v2/dossiers", "/v1/conventions"]);
        let convention = &caller.writes()[1];
        assert_eq!(convention.json()["numeroInterneDossier"], number_of(&first));
        assert_eq!(convention.json()["couts"]["nombreRepasTotaux"], 75);
        assert_eq!(convention.file.as_ref(), changed.uploads().first());
    }
}

#[tokio::test]
async fn a_v2_dossier_that_was_recovered_has_delivered_its_convention_too() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let (caller, composite) = (Caller::new(&app, api, V2_OPCO), composite());
        caller.meet(lost_reply());
        let first = caller.deliver(&composite).await;
        assert_duplicate(&caller.outcome(&composite).await, &first);
        assert_eq!(caller.stored(), ["/v2/dossiers", "/v1/factures"]);
    }
}

#[tokio::test]
async fn after_its_dossier_is_refused_every_step_goes_again_for_the_new_one() {
    let app = quick().start().await;
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let composite = Sample::composite(&[Kind::Convention, Kind::Document]);
        caller.set_state(number_of(&caller.deliver(&composite).await), "REFUSE");
        let second = caller.deliver(&composite).await;

        assert_eq!(caller.stored(), ["/v1/dossiers", "/v1/conventions", "/v1/documents"].repeat(2));
        assert_eq!(caller.writes()[4].json()["numeroInterneDossier"], number_of(&second));
    }
}
