//! What a sync announces about the paperwork that jobs sent, and about payments.

use super::{super::polls::round, *};

#[tokio::test]
async fn the_first_sync_announces_a_decision_on_what_a_job_sent_and_names_that_job() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &CHANGES).await;
    let send = async |sample: Sample, reference: &str| {
        let id = cfa.posting(&sample).query(&[("reference", reference)]).reply().await.accepted();
        cfa.completed(&id).await
    };
    let (engaged, waiting) =
        (send(Sample::dossier(), "contract-1").await, cfa.deliver(&Sample::dossier()).await);
    let paid = send(Sample::of(Kind::Facture), "invoice-1").await;
    let number = |job: &Value, field: &str| job["result"][field].as_str().unwrap().to_owned();
    let by_hand = app.sim.seed_dossiers(V2, &cfa.key, 1).remove(0);
    engage(&app, &cfa, &number(&engaged, "numeroInterne"));
    engage(&app, &cfa, &by_hand);
    app.sim.change_invoice(V2, &number(&paid, "numeroInterneFacture"), json!({"etat": "REGLE"})).unwrap();

    let result = sync(&cfa).await;
    assert_eq!(json!([result["baseline"], result["changes"]]), json!([true, 2]));
    engage(&app, &cfa, &number(&waiting, "numeroInterne"));
    sync(&cfa).await;
    app.sim.change_dossier(V2, &by_hand, json!({"etat": "SOLDE"})).unwrap();
    sync(&cfa).await;

    hook.settled(&cfa).await;
    let brief = |data: &Value| json!([data["previousEtat"], data["etat"], data["jobId"], data["reference"]]);
    let announced = |event| Vec::from_iter(hook.receiver.data_of(event).iter().map(brief));
    let dossiers = announced("dossier.etat_changed");
    let expected = [
        json!([null, "ENGAGE", engaged["jobId"], "contract-1"]),
        json!(["TRANSMIS", "ENGAGE", waiting["jobId"], null]),
        json!(["ENGAGE", "SOLDE", null, null]),
    ];
    assert!(dossiers.len() == 3 && expected.iter().all(|one| dossiers.contains(one)), "{dossiers:?}");
    assert_eq!(announced("facture.etat_changed"), [json!([null, "REGLE", paid["jobId"], "invoice-1"])]);
}

#[tokio::test]
async fn a_transfer_reference_added_to_a_paid_invoice_raises_facture_updated_once() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &["facture.etat_changed", "facture.updated"]).await;
    let invoice = app.sim.seed_invoices(V2, &cfa.key, 2).remove(0);
    app.sim.change_invoice(V2, &invoice, json!({"etat": "REGLE"})).unwrap();
    sync(&cfa).await;
    app.sim.change_invoice(V2, &invoice, json!({"referenceVirement": "VIR-1"})).unwrap();
    assert_eq!([sync(&cfa).await["changes"].take(), sync(&cfa).await["changes"].take()], [1, 0]);

    hook.settled(&cfa).await;
    let [updated] = &hook.receiver.data_of("facture.updated")[..] else { panic!("expected one update") };
    assert_eq!([&updated["numeroInterneFacture"], &updated["previousEtat"]], [&invoice, "REGLE"]);
    assert_eq!([&updated["etat"], &updated["facture"]["referenceVirement"]], ["REGLE", "VIR-1"]);
}

#[tokio::test]
async fn one_forbidden_dossier_of_30_hides_no_other() {
    let app = setup().start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(OPCO, &cfa.key, 30));
    app.sim.configure(OPCO, |settings| settings.forbidden_dossiers.push(numbers[11].clone()));
    assert_eq!(round(&app, &cfa, 0).await["partial"], true);
    numbers.iter().for_each(|number| engage(&app, &cfa, number));
    assert_eq!(round(&app, &cfa, 1).await["changes"], 30);
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers);
    let changes = hook.receiver.data_of("dossier.etat_changed");
    let withheld = changes.iter().filter(|data| data["dossier"].is_null());
    assert_eq!(Vec::from_iter(withheld.map(|data| &data["numeroInterne"])), [&json!(numbers[11])]);

    let before = reads(&app, BATCH_READ);
    round(&app, &cfa, 1).await;
    assert_eq!(reads(&app, BATCH_READ), before, "it is not asked for at every round");
    assert_eq!(cfa.get("poll").reply().await.expect(200)["status"], "active");
}
