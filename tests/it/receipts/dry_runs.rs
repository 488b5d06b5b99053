//! A dry run shows the calls that would be made.

use super::*;

async fn planned(cfa: &Cfa, sample: &Sample) -> Vec<proto::PlannedCall> {
    let request = proto::SubmitJobRequest { validate_only: true, ..cfa.grpc_request(sample) };
    cfa.grpc().submit_job(request).await.unwrap().into_inner().calls
}

#[tokio::test]
async fn a_dry_run_gives_the_bytes_that_are_then_sent() {
    let app = App::start().await;
    let cfa = app.cfa();
    for sample in Kind::PLAIN.map(Sample::of) {
        let before = app.sim.writes().len();
        let [plan] = &planned(&cfa, &sample).await[..] else { panic!("{:?} is one call", sample.kind) };
        let reply = cfa.posting(&sample).query(&[("validateOnly", "true")]).reply().await.expect(200);
        assert_eq!(app.sim.writes().len(), before);

        cfa.completed(&cfa.submit_grpc(&sample).await).await;
        let sent = &app.sim.writes()[before..];
        assert_eq!((&plan.path, &plan.json), (&sent[0].path, &sent[0].body));
        assert_eq!(reply["calls"][0]["json"], sent[0].json());
        assert_digests(&reply["calls"], sent);
    }
}

#[tokio::test]
async fn a_composites_later_calls_have_no_digest_of_json_that_will_gain_numbers() {
    let app = quick().start().await;
    let (cfa, composite) = (app.cfa().at(V2_OPCO), Sample::composite(&[Kind::Convention, Kind::Facture]));
    let [dossier, facture] = &planned(&cfa, &composite).await[..] else {
        panic!("a V2 dossier has its convention")
    };
    cfa.completed(&cfa.submit_grpc(&composite).await).await;

    let sent = app.sim.writes();
    assert_eq!((&*dossier.path, &dossier.json), ("/v2/dossiers", &sent[0].body));
    assert_eq!((&*facture.step, &*facture.json_sha256), ("facture", ""));
    assert!(facture.json.contains(&composite.marker) && !facture.json.contains("numeroDossier"));
    for (plan, write) in [dossier, facture].into_iter().zip(&sent) {
        assert_eq!(plan.file_sha256, write.file.as_ref().unwrap().sha256);
    }
}
