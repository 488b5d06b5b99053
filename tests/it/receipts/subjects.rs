//! Which paperwork a job is: its subject and its typed numbers.

use super::*;

#[tokio::test]
async fn a_job_names_its_paperwork_from_the_start_and_no_person() {
    let app = App::start().await;
    pause_lane(&app).await;
    let cfa = app.cfa();
    let subject = async |sample: &Sample| cfa.job(&cfa.submit(sample).await).await["subject"].take();
    let contract = json!({
        "siretCfa": "00058392200026", "siretEmployeur": "00041726100013", "dateDebutContrat": "2026-09-01",
    });
    let invoice = |sample: &Sample| json!({ "numero": sample.marker, "montantTotal": "3330.40", "siretEmetteur": "00058392200026" });
    let of = |dossier: &Value, facture: Value, cited: Option<&str>| json!({ "dossier": dossier, "facture": facture, "numeroInterneDossier": cited });

    let (facture, composite) = (Sample::of(Kind::Facture), Sample::of(Kind::Composite));
    assert_eq!(subject(&Sample::dossier()).await, of(&contract, Value::Null, None));
    assert_eq!(subject(&facture).await, of(&Value::Null, invoice(&facture), None));
    assert_eq!(subject(&composite).await, of(&contract, invoice(&composite), None));
    for kind in [Kind::Convention, Kind::Certificat, Kind::Document] {
        assert_eq!(subject(&Sample::of(kind)).await, of(&Value::Null, Value::Null, Some("D-EXAMPLE-1")));
    }
}

#[tokio::test]
async fn a_job_and_each_step_have_the_numbers_that_the_opco_gave() {
    let app = quick().start().await;
    for opco in [OPCO, V2_OPCO] {
        let (cfa, composite) = (app.cfa().at(opco), Sample::composite(&[Kind::Facture]));
        let job = cfa.deliver(&composite).await;
        let [dossier, facture] = &app.writes_of(&composite)[..] else { panic!("{job}") };
        let steps = &job["progress"]["steps"];
        for (step, write, name) in [
            (0, dossier, "numeroInterne"),
            (0, dossier, "numeroExterne"),
            (1, facture, "numeroInterneFacture"),
        ] {
            assert_eq!(job["numbers"][name], write.created[name]);
            assert_eq!(steps[step]["numbers"][name], write.created[name]);
            assert_eq!(steps[1 - step]["numbers"][name], Value::Null);
        }
        assert_eq!(job["numbers"]["numeroDeca"], facture.json()["lignes"][0]["numeroDeca"].as_str().unwrap());

        let id = job["jobId"].as_str().unwrap();
        assert_eq!(cfa.watch(id, Some(0)).await.next().await.unwrap().numbers, None);
        let request = proto::GetAnyJobRequest { job_id: id.into() };
        let shown = operator(&app).get_any_job(request).await.unwrap().into_inner().job.unwrap().job.unwrap();
        assert_eq!(shown.numbers.unwrap().numero_interne, dossier.created["numeroInterne"]);
        assert_eq!(shown.subject.unwrap().facture.unwrap().numero, composite.marker);
    }
}
