//! Callers' reads of dossiers and invoices, and what reads cost.

use crate::support::*;

#[tokio::test]
async fn a_listed_dossier_is_read_by_its_deca_number() {
    let app = Setup::new().opcos(["akto"]).start().await;
    let cfa = app.cfa();
    app.sim.seed_dossiers("akto", &cfa.key, 3);
    let invoices = app.sim.seed_invoices("akto", &cfa.key, 1);
    let listed = cfa.get("dossiers?view=full").reply().await.expect(200)["dossiers"][1].take();
    let path = format!("dossiers/{}", listed["numeroDeca"].as_str().unwrap());
    assert_eq!(cfa.get(&path).reply().await.expect(200), listed);
    let listed = cfa.get("factures").reply().await.expect(200);
    assert_eq!(listed["factures"][0]["numeroInterneFacture"], invoices[0]);
}
