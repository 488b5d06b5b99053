//! What an idempotency key does when its job has failed, or has expired.

use super::caller::Answer;
use super::*;

async fn assert_names_job(caller: &Caller, sample: &Sample, key: Options<'_>, id: &str, status: &str) {
    let duplicate = Answer::Duplicate { job_id: id.into(), job_status: status.into() };
    assert_eq!(caller.ask(sample, key).await.unwrap(), duplicate);
}

#[tokio::test]
async fn a_job_that_failed_for_its_api_key_starts_again_once_that_is_replaced() {
    let app = quick().start().await;
    let key = Options::key("contract-1");
    for api in Api::BOTH {
        let (expired, dossier) = (Caller::new(&app, api, OPCO), Sample::dossier());
        app.sim.configure(OPCO, |opco| opco.refused_keys.push(expired.cfa.key.clone()));
        let id = expired.submit_with(&dossier, key).await;
        assert_failed(&expired.ended(&id).await, "OPCO_FORBIDDEN", &[]);

        let renewed = expired.with_renewed_key(&app);
        expired.replace_key(&renewed).await;
        assert_eq!(renewed.submit_with(&dossier, key).await, id);
        let job = renewed.completed(&id).await;
        assert_eq!(renewed.records(), [number_of(&job)]);
        assert_names_job(&renewed, &dossier, key, &id, "completed").await;
    }
}

#[tokio::test]
async fn a_composite_that_ran_out_of_attempts_starts_again_at_its_failed_step() {
    let app = quick().set("jobs.attempts", 1).start().await;
    let key = Options::key("contract-1");
    for api in Api::BOTH {
        let caller = Caller::new(&app, api, OPCO);
        let composite = Sample::composite(&[Kind::Convention, Kind::Facture]);
        caller.meet(Rule::post("/v1/factures").fail(503).times(1));
        let id = caller.submit_with(&composite, key).await;
        assert_failed(&caller.ended(&id).await, "OPCO_UNAVAILABLE", &[]);

        assert_eq!(caller.submit_with(&composite, key).await, id);
        assert_eq!(caller.completed(&id).await["error"], Value::Null);
        assert_eq!(caller.stored(), ["/v1/dossiers", "/v1/conventions", "/v1/factures"]);
    }
}

#[tokio::test]
async fn a_job_that_was_rejected_or_is_in_doubt_does_not_start_again() {
    let app = quick().start().await;
    let key = Options::key("invoice-1");
    let failures = [(Rule::writes().fail(400).times(1), "OPCO_REJECTED"), (lost_reply(), "OUTCOME_UNKNOWN")];
    for (api, (rule, code)) in through_both(failures) {
        let (caller, facture) = (Caller::new(&app, api, OPCO), Sample::of(Kind::Facture));
        caller.meet(rule);
        let id = caller.submit_with(&facture, key).await;
        let failed = caller.ended(&id).await;
        assert_failed(&failed, code, &[]);

        assert_names_job(&caller, &facture, key, &id, "failed").await;
        assert_eq!(caller.job(&id).await, failed);
        assert_eq!(caller.writes().len(), 1);
    }
}

#[tokio::test]
async fn a_duplicate_answer_says_that_the_job_is_under_way() {
    let app = quick().start().await;
    let key = Options::key("contract-1");
    for api in Api::BOTH {
        let (caller, dossier) = (Caller::new(&app, api, OPCO), Sample::dossier());
        caller.meet(Rule::writes().hold());
        let id = caller.submit_with(&dossier, key).await;
        until("the call", async || caller.writes().len() == 1).await;
        assert_names_job(&caller, &dossier, key, &id, "processing").await;
    }
}

#[tokio::test]
async fn two_invoices_that_had_one_key_in_turn_each_keep_their_own_number() {
    let mut app = quick().start().await;
    let key = Options::key("invoice-1");
    let mut delivered = Vec::new();
    for api in Api::BOTH {
        let (caller, facture) = (Caller::new(&app, api, V2_OPCO), Sample::of(Kind::Facture));
        delivered.push((caller.completed(&caller.submit_with(&facture, key).await).await, caller, facture));
    }
    app.expire_jobs().await;

    for (old_job, caller, old_facture) in delivered {
        // With its reply lost, the job searches the register, where the old receipt has the same job id.
        caller.meet(lost_reply());
        let new_facture = Sample::of(Kind::Facture);
        let new_job = caller.completed(&caller.submit_with(&new_facture, key).await).await;
        assert_eq!(id_of(&new_job), id_of(&old_job));

        assert_duplicate(&caller.outcome(&old_facture).await, &old_job);
        assert_duplicate(&caller.outcome(&new_facture).await, &new_job);
        assert_eq!(caller.records(), [&old_job, &new_job].map(number_of));
    }
}
