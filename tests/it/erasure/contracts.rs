//! Erasing a contract removes all that can be tied to it, and nothing else.

use std::time::Duration;

use super::every_table::{assert_filled, leave_jobs_unfinished};
use super::*;
use crate::events::receiver::Receiver;
use crate::support::proto::EraseContractRequest;
use crate::support::proto::erase_contract_request::Contract;

/// The tables that hold nothing of a single contract. An erasure must leave every other as it was before it.
const OF_THE_TENANT: [&str; 8] =
    ["api_keys", "key_expiries", "listings", "polls", "syncs", "tenant_names", "webhooks", "working_keys"];

fn by_number(job: &Value) -> Value {
    json!({ "numeroInterne": job["numbers"]["numeroInterne"] })
}

async fn deliver_as(cfa: &Cfa, reference: &str, sample: &Sample) -> Value {
    cfa.completed(&submit_as(cfa, reference, sample).await).await
}

async fn is_kept(cfa: &Cfa, job: &Value) -> bool {
    cfa.get(&format!("jobs/{}/receipt", text(&job["jobId"]))).reply().await.status == 200
}

/// An invoice with a line for the dossier of each job.
fn invoice_for(first: &Value, second: &Value) -> Sample {
    Sample::of(Kind::Facture)
        .with("/lignes/0/numeroDossier", text(&first["numbers"]["numeroExterne"]))
        .with("/lignes/1/numeroDossier", text(&second["numbers"]["numeroExterne"]))
}

fn convention_for(dossier: &Value) -> Sample {
    Sample::of(Kind::Convention).with("/numeroInterneDossier", text(&dossier["numbers"]["numeroInterne"]))
}

async fn assert_as_before(app: &App, before: &stores::Tables) {
    let after = stores::tables(app).await;
    let mut changed = stores::changed(before, &after);
    changed.retain(|table| !OF_THE_TENANT.contains(table) && !stores::OF_THE_DEPLOYMENT.contains(table));
    assert_eq!(changed, [""; 0]);
}

/// Sends a contract and its paperwork, each piece by itself, in seven jobs. Only the dossier has a reference.
async fn send_piecemeal(app: &App, cfa: &Cfa, reference: &str) -> Value {
    let sample = Sample::dossier();
    app.sim.add_rule(Rule::writes().times(1).fail(400));
    cfa.failed(&cfa.submit(&sample).await).await;
    let dossier = deliver_as(cfa, reference, &sample).await;
    assert_eq!(cfa.deliver(&sample).await["duplicateOf"], dossier["jobId"]);
    let changed = cfa.submit(&sample.with("/cerfa/contrat/salaireEmbauche", 1010.5)).await;
    assert_eq!(cfa.failed(&changed).await["error"]["code"], "ALREADY_SENT");
    cfa.deliver(&convention_for(&dossier)).await;
    let invoice = cfa.deliver(&invoice_for(&dossier, &dossier)).await;
    let object = json!([{ "typeObjet": "facture", "idObjet": invoice["numbers"]["numeroInterneFacture"] }]);
    cfa.deliver(&Sample::of(Kind::Document).with("/objets", object)).await;
    dossier
}

#[tokio::test]
async fn a_contract_that_had_rows_in_every_table_leaves_none() {
    let mut app = setup().start().await;
    let cfa = app.cfa();
    Feed::new(&app, Some(&cfa), &["job.completed", "job.failed"]).await;
    let before = stores::tables(&app).await;

    deliver_as(&cfa, "contract-1", &Sample::of(Kind::Composite)).await;
    app.expire_jobs().await;
    cfa.get("factures").reply().await.expect(200);
    let unfinished = leave_jobs_unfinished(&app, &cfa, "contract-1").await;
    unfinished.wait_for_indexing(&app).await;
    assert_filled(&before, &stores::tables(&app).await, &OF_THE_TENANT);

    unfinished.end(&cfa).await;
    erase(&cfa, json!({ "reference": "contract-1" })).await.expect(200);
    assert_as_before(&app, &before).await;
}

#[tokio::test]
async fn a_number_finds_the_receipts_of_versions_that_were_never_delivered() {
    let mut app = setup().opcos([OPCO]).start().await;
    let cfa = app.cfa();
    let before = stores::tables(&app).await;
    let dossier = send_piecemeal(&app, &cfa, "").await;
    app.expire_jobs().await;
    assert_eq!(erase(&cfa, by_number(&dossier)).await.expect(200)["erased"]["receipts"], 7);
    assert_as_before(&app, &before).await;
}

#[tokio::test]
async fn a_changed_repeat_of_a_dossier_that_only_a_read_showed_goes_with_it() {
    let app = setup().start().await;
    let (cfa, sample) = (app.cfa(), Sample::dossier());
    let read =
        app.sim.add_past_dossier(AKTO, &cfa.key, &sample.body["cerfa"], "ENGAGE", Duration::ZERO).unwrap();
    sync(&cfa).await;
    let changed = cfa.failed(&cfa.submit(&sample.with("/cerfa/contrat/salaireEmbauche", 1010.5)).await).await;
    assert_eq!(changed["error"]["code"], "ALREADY_SENT");
    erase(&cfa, json!({ "numeroInterne": read.numero_interne })).await.expect(200);
    assert!(!is_kept(&cfa, &changed).await);
}

#[tokio::test]
async fn a_later_job_with_the_same_idempotency_key_keeps_its_events() {
    let mut app = setup().start().await;
    let cfa = app.cfa();
    let deliver = async || {
        let post = cfa.posting(&Sample::dossier()).header("idempotency-key", "row-1");
        cfa.completed(&post.reply().await.accepted()).await
    };
    let first = deliver().await;
    app.expire_jobs().await;
    let feed = Feed::new(&app, Some(&cfa), &["job.completed"]).await;
    let second = deliver().await;

    let erased = erase(&cfa, by_number(&first)).await.expect(200)["erased"].take();
    assert_eq!(erased, json!({ "jobs": 0, "registerEntries": 1, "receipts": 1, "events": 0 }));
    assert!(feed.contents().await.contains(text(&second["numbers"]["numeroInterne"])));
}

#[tokio::test]
async fn a_caller_who_is_paging_through_invoices_still_gets_the_others() {
    let app = setup().start().await;
    let (cfa, mut jobs) = (app.cfa(), Vec::new());
    for _ in 0..3 {
        jobs.push(cfa.deliver(&Sample::composite(&[Kind::Facture])).await);
    }
    let first = cfa.get("factures?pageSize=1").reply().await.expect(200);
    assert_eq!(first["factures"][0]["jobId"], jobs[0]["jobId"]);
    erase(&cfa, by_number(&jobs[1])).await.expect(200);

    let rest = cfa.get("factures").query(&[("pageToken", text(&first["nextPageToken"]))]).reply().await;
    let rest = rest.expect(200)["factures"].take();
    assert_eq!(Vec::from_iter(rest.as_array().unwrap().iter().map(|row| &row["jobId"])), [&jobs[2]["jobId"]]);
}

#[tokio::test]
async fn paperwork_that_was_sent_piecemeal_goes_by_reference_or_by_number() {
    let app = setup().opcos([OPCO]).start().await;
    let (cfa, other) = (app.cfa(), app.cfa());
    Feed::new(&app, Some(&cfa), &["job.completed", "job.failed"]).await;
    Feed::new(&app, None, &["job.completed"]).await;
    send_piecemeal(&app, &cfa, "another-contract").await;
    let theirs = send_piecemeal(&app, &other, "contract-1").await;
    let before = stores::tables(&app).await;

    let dossier = send_piecemeal(&app, &cfa, "contract-1").await;
    let erased = json!({ "jobs": 7, "registerEntries": 4, "receipts": 0, "events": 12 });
    let reply = erase(&cfa, json!({ "reference": " contract-1 " })).await.expect(200);
    assert_eq!(reply, json!({ "erased": erased, "sharedEntries": 0 }));
    assert_as_before(&app, &before).await;
    assert!(!is_kept(&cfa, &dossier).await);

    let number = text(&send_piecemeal(&app, &cfa, "").await["numbers"]["numeroInterne"]).to_lowercase();
    let request =
        EraseContractRequest { contract: Some(Contract::NumeroInterne(number)), opco_id: OPCO.into() };
    let reply = client(&cfa).erase_contract(request).await.unwrap().into_inner();
    assert_eq!(reply.erased, Some(proto::Erased { jobs: 7, register_entries: 4, receipts: 0, events: 12 }));
    assert_as_before(&app, &before).await;

    let nothing = json!({ "jobs": 0, "registerEntries": 0, "receipts": 0, "events": 0 });
    for contract in [by_number(&dossier), by_number(&theirs)] {
        assert_eq!(erase(&cfa, contract).await.expect(200)["erased"], nothing);
    }
    assert_as_before(&app, &before).await;
}

#[tokio::test]
async fn receipts_go_once_their_jobs_have_expired_and_under_a_merged_key() {
    let mut app = setup().start().await;
    let old = app.cfa();
    let new = renewed(&app, &old);
    old.deliver(&Sample::of(Kind::Document)).await;
    app.expire_jobs().await;
    let before = stores::tables(&app).await;

    let composite = deliver_as(&new, "contract-1", &Sample::of(Kind::Composite)).await;
    let convention = old.deliver(&convention_for(&composite)).await;
    app.expire_jobs().await;
    replace_key(&old, &new).await.expect(204);
    assert!(is_kept(&new, &composite).await && is_kept(&new, &convention).await);

    let erased = erase(&new, json!({ "reference": "contract-1" })).await.expect(200)["erased"].take();
    assert_eq!(erased, json!({ "jobs": 0, "registerEntries": 5, "receipts": 2, "events": 0 }));
    assert_as_before(&app, &before).await;
}

#[tokio::test]
async fn what_syncs_read_and_announced_goes_and_a_later_sync_enters_it_again() {
    let app = setup().start().await;
    let (cfa, receiver) = (app.cfa(), Receiver::start().await);
    sync(&cfa).await;
    receiver.answer(503);
    let changes = ["dossier.etat_changed", "facture.etat_changed"];
    let hook = cfa.post("/webhooks").json(&json!({ "url": receiver.url(), "events": changes })).reply().await;
    let deliveries = format!("/webhooks/{}/deliveries", text(&hook.expect(201)["id"]));
    let feed = Feed::new(&app, None, &changes).await;
    let past = |sample: Sample| {
        app.sim.add_past_dossier(AKTO, &cfa.key, &sample.body["cerfa"], "ENGAGE", Duration::ZERO).unwrap()
    };
    let (gone, kept) = (past(Sample::dossier()), past(Sample::dossier()));
    let numbers = json!({ "numbers": { "numeroExterne": gone.numero_externe } });
    let invoice = invoice_for(&numbers, &numbers).body;
    let invoice = app.sim.add_past_invoice(AKTO, &cfa.key, &invoice, "TRANSMIS", Duration::ZERO).unwrap();
    sync(&cfa).await;

    let erased =
        erase(&cfa, json!({ "numeroInterne": gone.numero_interne })).await.expect(200)["erased"].take();
    assert_eq!(erased, json!({ "jobs": 0, "registerEntries": 2, "receipts": 0, "events": 4 }));
    for events in [feed.contents().await, cfa.get(&deliveries).reply().await.expect(200).to_string()] {
        assert!(events.contains(&kept.numero_interne), "{events}");
        assert!(!events.contains(&gone.numero_interne) && !events.contains(&invoice.numero_interne_facture));
    }
    sync(&cfa).await;
    assert_eq!(app.count("register").await, 3);
}

#[tokio::test]
async fn no_replica_answers_a_read_from_its_copy() {
    let app = setup().replicas(2).start().await;
    let cfa = app.cfa();
    let job = cfa.deliver(&Sample::dossier()).await;
    let path = format!("dossiers/{}", text(&job["numbers"]["numeroInterne"]));
    let reads_of_the_opco = async || {
        cfa.via(&app.replicas[1]).get(&path).reply().await.expect(200);
        app.sim.calls(is_record_read).len()
    };
    let before = reads_of_the_opco().await;
    erase(&cfa, by_number(&job)).await.expect(200);
    assert!(reads_of_the_opco().await > before);
}

#[tokio::test]
async fn an_erased_contract_is_sent_again_under_the_same_idempotency_key() {
    let app = setup().start().await;
    let (cfa, dossier) = (app.cfa(), Sample::dossier());
    let submit = || cfa.posting(&dossier).header("idempotency-key", "contract-1").reply();
    let job = cfa.completed(&submit().await.accepted()).await;
    erase(&cfa, by_number(&job)).await.expect(200);
    cfa.completed(&submit().await.accepted()).await;
    assert_eq!(app.sim.dossiers(AKTO).len(), 2);
}

#[tokio::test]
async fn an_invoice_for_two_contracts_goes_with_the_second() {
    let app = setup().start().await;
    let cfa = app.cfa();
    // A reference that both have must not lead from one to the other.
    let first = deliver_as(&cfa, "class-of-2026", &Sample::dossier()).await;
    let second = deliver_as(&cfa, "class-of-2026", &Sample::dossier()).await;
    let sample = invoice_for(&first, &second);
    let invoice = cfa.deliver(&sample).await;

    let reply = erase(&cfa, by_number(&first)).await.expect(200);
    assert_eq!((&reply["erased"]["jobs"], &reply["sharedEntries"]), (&json!(1), &json!(1)));
    assert!(is_kept(&cfa, &second).await);
    assert_eq!(cfa.deliver(&sample).await["duplicateOf"], invoice["jobId"]);

    assert_eq!(erase(&cfa, by_number(&second)).await.expect(200)["sharedEntries"], 0);
    assert_eq!((app.count("jobs").await, app.count("register").await), (0, 0));
}

/// Bills an existing dossier, then ends it, both under this reference.
async fn bill_and_end(app: &App, cfa: &Cfa, dossier: &Value, reference: &str) {
    let number = text(&dossier["numbers"]["numeroInterne"]);
    app.sim.engage(cfa.opco, number, Default::default()).unwrap();
    let line = json!({ "natureLigne": "PEDAGOGIE", "montant": 100, "numeroEcheance": 1 });
    let bill = Sample::composite(&[Kind::Facture, Kind::Certificat])
        .with("/dossier", by_number(dossier))
        .with("/facture/lignes", json!([line]))
        .with("/facture/montantTotal", 100);
    deliver_as(cfa, reference, &bill).await;
    let rupture = json!({ "numeroInterne": number, "rupture": { "numeroInterne": number } });
    let post = cfa.post("ruptures").query(&[("reference", reference)]).json(&rupture);
    cfa.completed(&post.reply().await.accepted()).await;
}

#[tokio::test]
async fn what_starts_from_an_existing_dossier_goes_with_it_and_does_not_take_it() {
    let calls = ["dossier_v1", "facture", "document", "rupture"];
    let mut app = setup().opcos([OPCO]).set_opcos("calls", calls).start().await;
    let cfa = app.cfa();
    for has_expired in [false, true] {
        let (kept, gone) = (cfa.deliver(&Sample::dossier()).await, cfa.deliver(&Sample::dossier()).await);
        bill_and_end(&app, &cfa, &kept, "invoice-7").await;
        bill_and_end(&app, &cfa, &gone, "").await;
        if has_expired {
            app.expire_jobs().await;
        }
        let counted_as = if has_expired { "receipts" } else { "jobs" };
        for (contract, jobs, entries) in
            [(json!({ "reference": "invoice-7" }), 2, 3), (by_number(&gone), 3, 4)]
        {
            let erased = erase(&cfa, contract).await.expect(200)["erased"].take();
            assert_eq!([&erased[counted_as], &erased["registerEntries"]], [jobs, entries]);
        }
        assert!(is_kept(&cfa, &kept).await);
    }
}

#[tokio::test]
async fn the_reference_of_an_invoice_takes_no_dossier_with_it() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let dossier = cfa.deliver(&Sample::dossier()).await;
    let before = stores::tables(&app).await;
    deliver_as(&cfa, "invoice-7", &invoice_for(&dossier, &dossier)).await;
    erase(&cfa, json!({ "reference": "invoice-7" })).await.expect(200);
    assert_as_before(&app, &before).await;
}

/// Asserts that erasing is refused for the sake of this job alone, and removes nothing.
async fn assert_held_up_by(app: &App, cfa: &Cfa, contract: &Value, job: &str) {
    let counts = async || (app.count("jobs").await, app.count("register").await);
    let before = counts().await;
    let error = erase(cfa, contract.clone()).await.refused(409, "CONFLICT");
    assert_eq!(error["details"], json!([{ "path": "jobId", "message": job }]));
    assert_eq!(counts().await, before);
}

#[tokio::test]
async fn a_job_that_waits_is_in_flight_or_is_unresolved_must_end_first() {
    let app = setup().opcos([OPCO]).start().await;
    let (cfa, sample) = (app.cfa(), Sample::dossier());
    let dossier = deliver_as(&cfa, "contract-1", &sample).await;
    let contract = by_number(&dossier);

    let in_doubt = unresolved(&app, &cfa, "", &invoice_for(&dossier, &dossier)).await;
    assert_held_up_by(&app, &cfa, &contract, &in_doubt).await;
    let abandon = json!({ "resolution": "abandon" });
    cfa.post(&format!("jobs/{in_doubt}/resolve")).json(&abandon).reply().await.expect(200);

    let (held, convention) = (app.sim.add_rule(Rule::writes().hold()), convention_for(&dossier));
    let in_flight = cfa.submit(&convention).await;
    until("the call", async || !app.writes_of(&convention).is_empty()).await;
    assert_held_up_by(&app, &cfa, &contract, &in_flight).await;
    app.sim.release(held);
    cfa.completed(&in_flight).await;

    // Only the register keeps the first of these from being sent, and nothing but its payload says so.
    pause(&app, OPCO).await;
    let unrelated = cfa.submit(&Sample::dossier()).await;
    for (reference, waiting) in [("", sample), ("contract-1", Sample::of(Kind::Document))] {
        let id = submit_as(&cfa, reference, &waiting).await;
        assert_held_up_by(&app, &cfa, &contract, &id).await;
        cfa.post(&format!("jobs/{id}/cancel")).reply().await.expect(200);
    }
    assert_eq!(erase(&cfa, contract).await.expect(200)["erased"]["jobs"], 4);
    resume(&app, OPCO).await;
    cfa.completed(&unrelated).await;
}

#[tokio::test]
async fn a_record_that_may_be_an_open_jobs_paperwork_stays() {
    let app = setup().start().await;
    let (cfa, sample) = (app.cfa(), Sample::dossier());
    let read =
        app.sim.add_past_dossier(AKTO, &cfa.key, &sample.body["cerfa"], "ENGAGE", Duration::ZERO).unwrap();
    sync(&cfa).await;
    pause(&app, AKTO).await;
    let repeat = cfa.submit(&sample).await;
    assert_held_up_by(&app, &cfa, &json!({ "numeroInterne": read.numero_interne }), &repeat).await;
    resume(&app, AKTO).await;
    cfa.completed(&repeat).await;

    // The look-up has listed the new record, and has not read it yet.
    app.keep_status_up();
    app.sim.add_rule(Rule::writes().times(1).store_first().drop_connection());
    let held = app.sim.add_rule(Rule::get("/v1/dossiers/liste").hold());
    let in_doubt = cfa.submit(&Sample::dossier()).await;
    until("the listing", async || app.count("register").await == 2).await;
    let arrived = json!({ "numeroInterne": app.sim.dossiers(AKTO)[1].numero_interne });
    assert_held_up_by(&app, &cfa, &arrived, &in_doubt).await;
    app.sim.release(held);
    cfa.completed(&in_doubt).await;
    assert_eq!(app.sim.dossiers(AKTO).len(), 2);
}

#[tokio::test]
async fn a_number_that_two_opcos_gave_needs_its_opco() {
    let app = setup().start().await;
    let (cfa, mut jobs) = (app.cfa(), Vec::new());
    for opco in [AKTO, OPCO] {
        app.sim.add_rule(Rule::writes().times(1).answer(200, json!({ "numeroInterne": "1001" })));
        jobs.push(cfa.at(opco).deliver(&Sample::dossier()).await);
    }
    let error = erase(&cfa, json!({ "numeroInterne": "1001" })).await.refused(409, "CONFLICT");
    assert_eq!(paths_in(&error["details"]), ["opcoId"].into());
    erase(&cfa, json!({ "numeroInterne": "1001", "opcoId": OPCO })).await.expect(200);
    assert!(is_kept(&cfa, &jobs[0]).await && !is_kept(&cfa.at(OPCO), &jobs[1]).await);
    assert_eq!(app.count("register").await, 1);
}

#[tokio::test]
async fn a_request_that_names_no_contract_erases_nothing() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let job = cfa.deliver(&Sample::dossier()).await;
    for faulty in [
        json!({}),
        json!({ "reference": " " }),
        json!({ "numeroInterne": "" }),
        json!({ "reference": "a", "numeroInterne": job["numbers"]["numeroInterne"] }),
        json!({ "jobId": job["jobId"] }),
    ] {
        erase(&cfa, faulty).await.refused(400, "VALIDATION_ERROR");
    }
    let elsewhere = erase(&cfa, json!({ "reference": "a", "opcoId": "no-such-opco" })).await;
    assert_eq!(elsewhere.body["error"]["code"], "UNKNOWN_OPCO");
    assert!(is_kept(&cfa, &job).await);
}
