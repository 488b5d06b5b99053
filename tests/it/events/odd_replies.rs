//! Syncs whose reads come back short, refused, or with our secrets in them.

use opco_relay::simulator::CLIENT_SECRET;

use super::*;

const V1_STATES_READ: &str = "/v1/dossiers/etats";

fn answer_once(app: &App, path: &str, body: Value) {
    app.sim.add_rule(Rule::get(path).times(1).answer(200, body));
}

#[tokio::test]
async fn a_list_that_is_shorter_than_its_total_is_not_taken_for_whole() {
    let app = setup().start().await;
    let short_list = |cfa: &Cfa| {
        let numbers = app.sim.seed_dossiers(OPCO, &cfa.key, 4);
        let list = json!({"total": 4, "EtatDossierResult": [{"numeroInterne": numbers[0]}]});
        Rule::get(V1_STATES_READ).answer(200, list)
    };
    let brief = |result: Value| json!([result["dossiers"], result["changes"], result["partial"]]);

    let cfa = app.cfa();
    app.sim.add_rule(short_list(&cfa).times(1));
    assert_eq!(brief(sync(&cfa).await), json!([4, 0, false]), "the list is read again");

    let cfa = app.cfa();
    let always_short = app.sim.add_rule(short_list(&cfa));
    assert_eq!(brief(sync(&cfa).await), json!([1, 0, true]));
    app.sim.release(always_short);
    assert_eq!(brief(sync(&cfa).await), json!([4, 0, false]), "what the baseline missed is not new");
}

#[tokio::test]
async fn a_state_that_a_read_leaves_out_has_not_changed() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let hook = Hook::new(&cfa, &CHANGES).await;
    let dossier = app.sim.seed_dossiers(V2, &cfa.key, 1).remove(0);
    let invoice = app.sim.seed_invoices(V2, &cfa.key, 1).remove(0);
    sync(&cfa).await;

    answer_once(&app, STATES_READ, json!({"total": 1, "EtatDossierResult": [{"numeroInterne": dossier}]}));
    answer_once(&app, BATCH_READ, json!({"dossiers": []}));
    let invoices = json!({"total": 1, "factures": [{"numeroInterneFacture": invoice}]});
    answer_once(&app, "/v2/factures/etats", invoices);
    let result = sync(&cfa).await;
    assert_eq!([&result["dossiers"], &result["factures"], &result["changes"]], [1, 1, 0]);

    engage(&app, &cfa, &dossier);
    app.sim.change_invoice(V2, &invoice, json!({"etat": "REGLE"})).unwrap();
    sync(&cfa).await;
    hook.settled(&cfa).await;
    for (event, etat) in [("dossier.etat_changed", "ENGAGE"), ("facture.etat_changed", "REGLE")] {
        let [change] = &hook.receiver.data_of(event)[..] else { panic!("expected one {event}") };
        assert_eq!([&change["previousEtat"], &change["etat"]], ["TRANSMIS", etat]);
    }
}

#[tokio::test]
async fn dossiers_that_a_batch_read_leaves_out_are_asked_for_again() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let numbers = app.sim.seed_dossiers(V2, &cfa.key, 3);
    let only = |number: &str| json!({"dossiers": [{"cerfa": {"numeroInterne": number, "etat": "TRANSMIS"}}]});
    answer_once(&app, BATCH_READ, only(&numbers[1]));
    answer_once(&app, BATCH_READ, only(&numbers[0]));
    assert_eq!(sync(&cfa).await["partial"], false);
    let batch_reads = app.sim.calls(|call| call.path == BATCH_READ);
    let asked = Vec::from_iter(batch_reads.iter().map(|call| call.query["numerosInternes"].clone()));
    assert_eq!(asked, [numbers.join(","), format!("{},{}", numbers[0], numbers[2]), numbers[2].clone()]);

    // The asking ends with the first reply that adds nothing.
    app.sim.add_rule(Rule::get(BATCH_READ).answer(200, only(&numbers[0])));
    assert_eq!(sync(&cfa).await["partial"], true);
    assert_eq!(reads(&app, BATCH_READ), 3 + 2);
}

#[tokio::test]
async fn a_403_on_one_batch_is_retried_and_stops_neither_the_other_batches_nor_the_poll() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 60));
    let syncs = Hook::new(&cfa, &["sync.completed"]).await;
    set_poll(&cfa, 3_600).await.expect(200);
    syncs.receiver.wait_for(1).await;

    numbers.iter().for_each(|number| engage(&app, &cfa, number));
    app.sim.add_rule(Rule::get(BATCH_READ).times(1).fail(403));
    assert_eq!(sync(&cfa).await["changes"], 60);
    assert_eq!(changed_numbers(&hook, &cfa).await, numbers);
    assert_eq!(reads(&app, BATCH_READ), 2 + 4, "the refused batch is read in two halves");
    assert_eq!(cfa.get("poll").reply().await.expect(200)["status"], "active");
}

#[tokio::test]
async fn secrets_that_a_read_echoes_reach_no_event_job_or_log() {
    let app = setup().opcos([V2]).start().await;
    let cfa = app.cfa();
    let (hook, numbers) = (Hook::new(&cfa, &CHANGES).await, app.sim.seed_dossiers(V2, &cfa.key, 1));
    sync(&cfa).await;
    let read = app.sim.calls(|call| call.path == BATCH_READ).remove(0);
    let token = read.header("authorization").strip_prefix("Bearer ").unwrap();

    let change = json!({"etat": "REFUSE", "commentaireEtat": format!("got {token} and {CLIENT_SECRET}")});
    app.sim.change_dossier(V2, &numbers[0], change).unwrap();
    sync(&cfa).await;
    let event = hook.receiver.wait_for(1).await.remove(0).body;
    assert_eq!(event["data"]["dossier"]["cerfa"]["commentaireEtat"], "got [secret] and [secret]");

    let refusal = json!({"description": format!("got {token}, {CLIENT_SECRET} and {}", cfa.key)});
    app.sim.add_rule(Rule::get(STATES_READ).answer(403, refusal));
    let job = cfa.failed(&start_sync(&cfa).await).await;
    assert!(
        job["error"]["message"].as_str().unwrap().contains("got [secret], [secret] and [secret]"),
        "{job}"
    );
    let shown = format!("{event}{job}{}", app.logs());
    for secret in [token, CLIENT_SECRET, &cfa.key] {
        assert!(!shown.contains(secret), "{secret} is shown");
    }
}
