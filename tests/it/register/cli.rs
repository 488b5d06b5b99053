//! The register from the command line: whatever a user runs again, the OPCO gets the paperwork once.

use super::{Shell, job_id};
use crate::support::*;

fn posts_to(app: &App, path: &str) -> usize {
    app.sim.calls(|call| call.is_write() && call.path == path).len()
}

#[tokio::test]
async fn a_folder_run_again_after_a_fix_and_a_resume_sends_nothing() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let composite = Sample::of(Kind::Composite);
    shell.save("out/a.json", Sample::dossier().body.to_string());
    shell.save("out/b.json", composite.body.to_string());
    app.sim.add_rule(Rule::post("/v1/factures").times(1).fail(400));
    let failed = shell.json("submit out --wait", 1).await.remove(1);

    shell.save("out/b.json", composite.with("/facture/dateEmission", "2026-10-06").body.to_string());
    let resume = format!("submit out/b.json --wait --resumes {}", job_id(&failed));
    let resumed = shell.json(&resume, 0).await.remove(0);
    let writes = app.sim.writes().len();

    let shown = shell.run("submit out --wait", 0).await.stdout;
    assert!(shown.contains("out/b.json: completed (duplicate)"), "{shown}");
    for (step, by) in [("dossier", &failed), ("facture", &resumed)] {
        assert!(shown.contains(&format!("{step}: not sent again, since job {}", job_id(by))), "{shown}");
    }
    assert_eq!((app.sim.writes().len(), app.sim.dossiers(OPCO).len()), (writes, 2));
}

#[tokio::test]
async fn a_folder_run_again_after_its_jobs_have_expired_sends_nothing() {
    let mut app = App::start().await;
    let cfa = app.cfa();
    let shell = Shell { app: &app, cfa: cfa.clone() };
    for (index, kind) in Kind::PLAIN.into_iter().chain([Kind::Composite]).enumerate() {
        shell.save(&format!("out/{index}.json"), Sample::of(kind).body.to_string());
    }
    let first = shell.json("submit out --wait", 0).await;
    let writes = app.sim.writes().len();

    // Only this replica has the short retention, so that no job expires while a command follows it.
    app.replicas[0].stop(Signal::SIGTERM).await;
    let expiring = app.add_replica_with(|setup| setup.set("jobs.retention", "1s")).await;
    app.redis_command::<()>(&["FLUSHALL"]).await;
    until("retention", async || app.count("jobs").await == 0).await;
    app.replicas[expiring].stop(Signal::SIGTERM).await;
    let latest = app.add_replica().await;

    let url = app.replicas[latest].url("grpc");
    let again = Shell { app: &app, cfa }.json(&format!("submit out --wait --url {url}"), 0).await;
    assert_eq!((app.sim.writes().len(), again.len()), (writes, 6));
    for (first, again) in first.iter().zip(&again) {
        assert_eq!((&again["duplicateOf"], &again["attempts"]), (&first["jobId"], &json!(0)), "{again}");
        for number in ["numeroInterne", "numeroInterneFacture"] {
            assert_eq!(again["result"][number], first["result"][number], "{again}");
        }
    }
}

#[tokio::test]
async fn a_job_that_failed_for_its_key_is_sent_once_the_key_is_replaced() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    app.sim.add_rule(Rule::writes().api_key(&shell.cfa.key).fail(403));
    shell.save("dossier.json", Sample::dossier().body.to_string());
    let failed = shell.json("submit dossier.json --wait", 1).await.remove(0);
    assert_eq!(failed["error"]["code"], "OPCO_FORBIDDEN");

    shell.save("new-key", "the-new-key");
    shell.run("replace-key --new-key-file new-key", 0).await;
    let shown = shell.run("submit dossier.json --wait --api-key-file new-key", 0).await.stdout;
    let id = job_id(&failed);
    assert!(shown.contains(&format!("accepted as job {id}")), "{shown}");
    assert!(shown.contains(&format!("job {id} completed")), "{shown}");
    assert_eq!(app.sim.dossiers(OPCO).len(), 1);
}

#[tokio::test]
async fn a_file_whose_job_delivered_nothing_has_that_jobs_exit_code() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    app.sim.add_rule(Rule::post("/v1/dossiers").answer(400, json!({"comment": "SIRET inconnu"})));
    app.sim.add_rule(Rule::post("/v1/factures").drop_connection());
    shell.save("dossier.json", Kind::Dossier.text());
    shell.save("facture.json", Kind::Facture.text());
    let jobs = shell.json("submit dossier.json facture.json --wait", 6).await;

    let shown = shell.run("submit dossier.json", 1).await.stdout;
    assert!(shown.contains("now failed (OPCO_REJECTED)") && shown.contains("SIRET inconnu"), "{shown}");
    let answer = shell.json("submit facture.json", 6).await.remove(0);
    assert_eq!([&answer["status"], &answer["jobStatus"]], ["duplicate", "failed"]);
    shell.run(&format!("resolve {} --abandon", job_id(&jobs[1])), 0).await;
    assert!(shell.run("submit facture.json", 4).await.stdout.contains("now cancelled"));
    assert_eq!(app.sim.writes().len(), 2);
}

#[tokio::test]
async fn allow_duplicate_sends_one_more_copy_however_often_it_is_run() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let facture = Sample::of(Kind::Facture);
    shell.save("facture.json", facture.body.to_string());
    let first = shell.json("submit facture.json --wait", 0).await.remove(0);
    for _ in 0..2 {
        let copy = shell.json("submit facture.json --wait --allow-duplicate", 0).await.remove(0);
        assert_ne!(copy["jobId"], first["jobId"]);
        assert_eq!(posts_to(&app, "/v1/factures"), 2);
    }
    assert_eq!(shell.json("submit facture.json", 0).await[0]["jobId"], first["jobId"]);

    shell.save("facture.json", facture.with("/dateEmission", "2026-10-06").body.to_string());
    let shown = shell.run("submit facture.json --wait", 1).await.stdout;
    assert!(shown.contains("ALREADY_SENT") && shown.contains("--allow-duplicate"), "{shown}");
    assert_eq!(posts_to(&app, "/v1/factures"), 2);
}

#[tokio::test]
async fn a_second_resend_needs_the_revision_that_status_shows() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    app.sim.add_rule(Rule::writes().times(2).drop_connection());
    shell.save("facture.json", Kind::Facture.text());
    let first = shell.json("submit facture.json --wait", 6).await.remove(0);
    let (id, stale) = (job_id(&first), &first["revision"]);
    shell.run(&format!("resolve {id} --resend --note appelé --revision {stale}"), 0).await;
    shell.run(&format!("watch {id}"), 6).await;

    for flags in ["--resend".to_owned(), format!("--resend --revision {stale}")] {
        assert!(shell.run(&format!("resolve {id} {flags}"), 3).await.stderr.contains("CONFLICT"), "{flags}");
    }
    shell.run(&format!("resolve {id} --abandon --numero-interne-facture 1"), 2).await;
    let shown = shell.run(&format!("status {id}"), 6).await.stdout;
    assert!(shown.contains("note: appelé") && shown.contains("2 of 2 attempts got no usable"), "{shown}");
    let revision = shown.lines().find_map(|line| line.strip_prefix("revision: ")).unwrap();
    shell.run(&format!("resolve {id} --resend --revision {revision}"), 0).await;
    shell.run(&format!("watch {id}"), 0).await;
    assert_eq!(app.sim.writes().len(), 3);
}
