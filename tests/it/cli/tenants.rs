//! References, receipts, feeds, a tenant's name, and erasure.

use std::fs;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Shell, job_id};
use crate::support::*;

const ALL_TENANTS_TOKEN: &str = "all-tenants-token-of-the-tests-0123456789";

impl Shell<'_> {
    /// Delivers the sample, and returns its job's id.
    async fn deliver(&self, sample: &Sample, flags: &str) -> String {
        self.save("sample.json", sample.body.to_string());
        job_id(&self.json(format!("submit sample.json --wait {flags}").trim_end(), 0).await[0]).into()
    }

    async fn create_feed(&self, arguments: &str) -> String {
        self.json(&format!("feeds create {arguments}"), 0).await[0]["id"].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn a_reference_finds_jobs_across_opcos_and_a_receipt_has_their_digests() {
    let app = Setup::new().opcos([OPCO, "akto"]).start().await;
    let shell = Shell::new(&app);
    let facture = Sample::of(Kind::Facture);
    shell.deliver(&Sample::dossier(), "--opco opco-ep --reference C-42").await;
    shell.deliver(&Sample::dossier(), "--opco opco-ep --reference C-43").await;
    let id = shell.deliver(&facture, "--opco akto --reference C-42").await;

    let listed = shell.json("jobs --reference C-42", 0).await;
    assert_eq!(Vec::from_iter(listed.iter().map(|job| &job["opcoId"])), ["akto", OPCO]);
    assert_eq!(shell.json(&format!("jobs --id-prefix {}", &id[..8]), 0).await, listed[..1]);
    assert_eq!(shell.json("jobs --count --opco opco-ep", 0).await[0]["total"], 2);
    assert!(shell.run("jobs --count", 0).await.stdout.ends_with("3 in all\n"));

    let call = app.writes_of(&facture).remove(0);
    let (json_digest, number) = (call.json_sha256.as_ref().unwrap(), &call.created["numeroInterneFacture"]);
    let status = shell.run(&format!("status {id}"), 0).await.stdout;
    let receipt = shell.run(&format!("receipt {id}"), 0).await.stdout;
    for field in ["reference: C-42", "amount: 3330.4", &format!("numeroInterneFacture: {number}")] {
        assert!(status.contains(field) && receipt.contains(field), "{field}\n{status}{receipt}");
    }
    assert!(
        receipt.contains(json_digest) && receipt.contains(&call.file.as_ref().unwrap().sha256),
        "{receipt}"
    );
    assert!(shell.run(&format!("history {id}"), 0).await.stdout.contains("accepted"));
    for command in ["receipt", "history"] {
        let by_rest = shell.cfa.at("akto").get(&format!("jobs/{id}/{command}")).reply().await.expect(200);
        assert_eq!(shell.json(&format!("{command} {id}"), 0).await, [by_rest]);
    }
    let planned = shell.json("validate sample.json --opco akto", 0).await.remove(0);
    assert_eq!(planned["calls"][0]["jsonSha256"], *json_digest);
}

#[tokio::test]
async fn a_feed_is_followed_from_its_cursor() {
    let app = Setup::new().set("all_tenants_token", ALL_TENANTS_TOKEN).start().await;
    let (shell, other) = (Shell::new(&app), Shell::new(&app));
    shell.save("token", ALL_TENANTS_TOKEN);
    let feed = shell.create_feed("job.completed").await;
    let shared = shell.create_feed("job.completed --all-tenants-token-file token").await;
    let jobs_in = async |arguments: String| {
        let events = shell.json(&format!("feeds follow {arguments} --no-wait"), 0).await;
        Vec::from_iter(events.iter().map(|event| job_id(&event["data"]).to_owned()))
    };
    let resumed = format!("{feed} --cursor-file cursor");
    let first = shell.deliver(&Sample::dossier(), "").await;
    assert_eq!(jobs_in(resumed.clone()).await, [first.as_str()]);
    let cursor = fs::read_to_string(app.folder().join("cursor")).unwrap();
    let (foreign, second) =
        (other.deliver(&Sample::dossier(), "").await, shell.deliver(&Sample::dossier(), "").await);
    assert_eq!(jobs_in(resumed.clone()).await, [second.as_str()]);
    assert_eq!(jobs_in(format!("{feed} --after {}", cursor.trim())).await, [second.as_str()]);
    assert_eq!(jobs_in(format!("{shared} --all-tenants-token-file token")).await, [first, foreign, second]);
    let all = shell.run(&format!("feeds follow {shared} --all-tenants-token-file token --no-wait"), 0).await;
    let foreign_tenant = other.json("tenant", 0).await.remove(0)["tenantId"].as_str().unwrap().to_owned();
    assert_eq!(
        Vec::from_iter(all.stdout.lines().map(|line| line.contains(&foreign_tenant))),
        [false, true, false]
    );
    let by_rest = shell.cfa.get(&format!("/feeds/{feed}/events")).reply().await.expect(200);
    assert_eq!(json!(shell.json(&format!("feeds follow {feed} --no-wait"), 0).await), by_rest["events"]);

    let mut live = shell.command(&format!("feeds follow {resumed}")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(live.stdout.take().unwrap()).lines();
    let third = shell.deliver(&Sample::dossier(), "").await;
    assert!(in_time("an event", lines.next_line()).await.unwrap().unwrap().contains(&third));
    drop(lines);
    let unread = shell.deliver(&Sample::dossier(), "").await;
    assert!(in_time("the end", live.wait()).await.unwrap().success());
    assert_eq!(jobs_in(resumed).await, [unread]);

    assert_eq!(
        json!(shell.json("feeds", 0).await),
        shell.cfa.get("/feeds").reply().await.expect(200)["feeds"]
    );
    shell.run(&format!("feeds delete {feed}"), 2).await;
    shell.run(&format!("feeds delete {feed} --yes"), 0).await;
    assert!(shell.run(&format!("feeds follow {feed}"), 3).await.stderr.contains("NOT_FOUND"));
}

#[tokio::test]
async fn nothing_is_erased_without_consent() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    for reference in ["C-1", "C-2", "C-3"] {
        shell.deliver(&Sample::dossier(), &format!("--reference {reference}")).await;
    }
    let named = shell.json("tenant name Brévane", 0).await;
    assert_eq!(named, [shell.cfa.get("/tenant").reply().await.expect(200)]);
    assert!(shell.run("tenant delete", 2).await.stderr.contains("Brévane"));
    assert!(shell.run("erase --reference C-1", 2).await.stderr.contains("--yes"));
    shell.run("erase --yes", 2).await;
    assert_eq!(shell.run("erase --reference c-1 --yes", 0).await.stdout, "Nothing was found to erase.\n");
    assert_eq!(app.count("jobs").await, 3);

    assert_eq!(shell.json("erase --reference C-1 --yes", 0).await[0]["erased"]["jobs"], 1);
    let numero = &app.sim.dossiers(OPCO)[1].numero_interne;
    shell.run(&format!("erase --numero-interne {numero} --yes"), 0).await;
    let [left] = &shell.json("jobs", 0).await[..] else { panic!("one job is left") };
    assert_eq!(left["reference"], "C-3");
    shell.run("tenant delete --yes", 0).await;
    assert_eq!(app.count("jobs").await, 0);
    assert!(!shell.run("tenant", 0).await.stdout.contains("Brévane"));
}

#[tokio::test]
async fn references_names_subjects_and_comments_stay_text() {
    const CONTROLS: &str = "\x1b[2J\u{9b}2J\u{202e}\u{2028}\r\nforged";
    // The relay refuses control characters in a reference or a name, but takes these.
    const OVERRIDE: &str = "mark\u{202e}\u{2066}forged";
    let app = Setup::new().opcos(["akto"]).start().await;
    let shell = Shell::new(&app);
    let feed = shell.create_feed("*").await;
    let composite = Sample::composite(&[Kind::Facture]).with("/facture/numero", format!("mark{CONTROLS}"));
    let id = shell.deliver(&composite, &format!("--reference {OVERRIDE}")).await;
    let numero = app.sim.dossiers("akto").remove(0).numero_interne;
    let decision = json!({"etat": format!("mark{CONTROLS}"), "commentaireEtat": format!("mark{CONTROLS}")});
    app.sim.change_dossier("akto", &numero, decision).unwrap();

    for (line, exit) in [
        (format!("status {id}"), 0),
        (format!("receipt {id}"), 0),
        ("jobs".into(), 0),
        ("dossiers --no-cache".into(), 0),
        (format!("dossier {numero} --no-cache"), 0),
        ("factures".into(), 0),
        (format!("feeds follow {feed} --no-wait"), 0),
        (format!("tenant name {OVERRIDE}"), 0),
        ("tenant delete".into(), 2),
        (format!("erase --reference mark{CONTROLS}"), 2),
    ] {
        for format in ["", " --json"] {
            let ran = shell.run(&format!("{line}{format}"), exit).await;
            let shown = ran.stdout + &ran.stderr;
            assert!(shown.contains("mark") && !shown.contains("\nforged"), "{line}: {shown:?}");
            let raw = ['\x1b', '\r', '\u{9b}', '\u{202e}', '\u{2028}', '\u{2066}'];
            assert!(!shown.contains(raw), "{line}: {shown:?}");
        }
    }
}
