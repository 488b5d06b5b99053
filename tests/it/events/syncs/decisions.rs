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

    app.sim.configure(OPCO, |settings| settings.forbidden_dossiers.clear());
    assert_eq!([&round(&app, &cfa, 24).await["changes"], &round(&app, &cfa, 24).await["changes"]], [1, 0]);
    hook.settled(&cfa).await;
    let [updated] = &hook.receiver.data_of("dossier.updated")[..] else { panic!("expected one update") };
    assert_eq!(updated["dossier"]["cerfa"]["numeroInterne"], numbers[11]);
}

#[tokio::test]
async fn one_dossier_on_which_the_opco_or_its_firewall_fails_hides_no_other() {
    let page = Rule::get(BATCH_READ).answer(403, "<html>Blocked</html>").header("content-type", "text/html");
    for fault in [Rule::get(BATCH_READ).fail(500), page] {
        let app = setup().start().await;
        let cfa = app.cfa();
        let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(OPCO, &cfa.key, 5));
        round(&app, &cfa, 0).await;
        app.sim.add_rule(fault.query_contains(&numbers[2]));
        numbers.iter().for_each(|number| engage(&app, &cfa, number));
        let result = round(&app, &cfa, 1).await;
        assert_eq!(json!([result["changes"], result["partial"]]), json!([5, true]));
        assert_eq!(changed_numbers(&hook, &cfa).await, numbers);
        let changes = hook.receiver.data_of("dossier.etat_changed");
        let withheld = changes.iter().filter(|data| data["dossier"].is_null());
        assert_eq!(Vec::from_iter(withheld.map(|data| &data["numeroInterne"])), [&json!(numbers[2])]);
    }
}

#[tokio::test]
async fn a_route_that_is_down_is_not_taken_for_unreadable_dossiers() {
    let app = setup().start().await;
    let cfa = app.cfa();
    app.sim.seed_dossiers(OPCO, &cfa.key, 5);
    let down = app.sim.add_rule(Rule::get(BATCH_READ).fail(500));
    let id = start_sync(&cfa).await;
    let is_lone = |call: &opco_relay::simulator::Call| {
        call.path == BATCH_READ && !call.query["numerosInternes"].contains(',')
    };
    until("dossiers to fail one by one", async || app.sim.calls(is_lone).len() >= 3).await;
    until("the batch's next try", async || {
        app.sim.calls(|call| call.path == BATCH_READ).last().is_some_and(|call| !is_lone(call))
            || app.sim.calls(is_lone).len() >= 6
    })
    .await;
    assert_eq!(cfa.job(&id).await["progress"]["completed"], 0);
    app.sim.release(down);
    cfa.completed(&id).await;
}
