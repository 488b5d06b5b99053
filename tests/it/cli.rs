//! The client commands, run as a user would type them.

mod reads;
#[path = "register/cli.rs"]
mod register;
mod tenants;

use std::fs;
use std::process::Stdio;

use opco_relay::devstack::free_port;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

/// A terminal in the test's folder, with one CFA's variables set.
struct Shell<'a> {
    app: &'a App,
    cfa: Cfa,
}

struct Ran {
    stdout: String,
    stderr: String,
}

impl<'a> Shell<'a> {
    fn new(app: &'a App) -> Self {
        Self { app, cfa: app.cfa() }
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.app.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(line.split(' ')).current_dir(self.app.folder()).kill_on_drop(true).env_clear().envs([
            ("OPCO_RELAY_URL", self.app.replicas[0].url("grpc")),
            ("OPCO_RELAY_API_KEY", self.cfa.key.clone()),
            ("OPCO_RELAY_ADMIN_URL", self.app.replicas[0].url("admin")),
            ("OPCO_RELAY_ADMIN_TOKEN", ADMIN_TOKEN.into()),
        ]);
        command
    }

    /// Asserts the exit code.
    async fn run(&self, line: &str, exit: i32) -> Ran {
        let output = in_time(line, self.command(line).output()).await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(exit), "{line}\n{stdout}{stderr}");
        Ran { stdout, stderr }
    }

    async fn json(&self, line: &str, exit: i32) -> Vec<Value> {
        let ran = self.run(&format!("{line} --json"), exit).await;
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn job_id(object: &Value) -> &str {
    object["jobId"].as_str().unwrap()
}

#[tokio::test]
async fn each_sample_is_told_by_its_fields_and_shown_as_rest_shows_it() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    for kind in Kind::PLAIN {
        shell.save("sample.json", kind.text());
        let mut job = shell.json("submit sample.json --wait", 0).await.remove(0);
        assert_eq!(job["type"], format!("post-{}", kind.name()));
        assert_eq!(job.as_object_mut().unwrap().remove("file").unwrap(), "sample.json");
        assert_eq!(job, shell.cfa.completed(job_id(&job)).await);
        assert_eq!(shell.json(&format!("status {}", job_id(&job)), 0).await, [job]);
    }
    assert_eq!(shell.json("jobs --status COMPLETED --since 1h", 0).await.len(), 5);
    assert_eq!(shell.json("jobs --type post-facture", 0).await.len(), 1);
    assert!(shell.json("jobs --before 2020-01-01", 0).await.is_empty());
    let cut = shell.run("jobs --limit 2", 0).await;
    assert_eq!((cut.stdout.lines().count(), cut.stderr.contains("older jobs")), (3, true));
}

#[tokio::test]
async fn a_folder_run_again_sends_only_what_is_new() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let (dossier, facture, mended) = (Sample::dossier(), Sample::of(Kind::Facture), Sample::dossier());
    shell.save("out/a.json", dossier.body.to_string());
    shell.save("out/b.json", "{\"cerfa\": ");
    shell.save("out/c.JSON", facture.paperwork().json);
    shell.save("out/c.PDF", facture.file().unwrap());
    shell.save("out/._a.json", [0, 5, 22, 7]);
    let first = shell.run("submit out --wait", 3).await;
    assert!(first.stderr.contains("out/b.json: not valid JSON"), "{}", first.stderr);
    assert_eq!(first.stdout.matches(": completed").count(), 2);

    shell.save("out/a.json", format!("\u{feff}{:#}", dossier.body).replace('\n', "\r\n"));
    shell.save("out/b.json", mended.body.to_string());
    let again = shell.json("submit out --opco opco-ep", 0).await;
    let statuses: Vec<_> = again.iter().map(|receipt| &receipt["status"]).collect();
    assert_eq!(statuses, ["duplicate", "pending", "duplicate"]);
    assert_eq!((&again[0]["jobStatus"], again[1].get("jobStatus")), (&json!("completed"), None));
    shell.cfa.completed(job_id(&again[1])).await;
    assert_eq!(app.sim.writes().len(), 3);
    assert_eq!(app.writes_of(&facture)[0].file.as_ref().unwrap().size, facture.file().unwrap().len());
}

#[tokio::test]
async fn a_failed_composite_is_resumed_with_files_named_by_step() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let composite = Sample::composite(&[Kind::Document, Kind::Document]).without("/documents/1/_files");
    shell.save("all.json", composite.body.to_string());
    shell.save("scan.pdf", "%PDF-1.4 scan");
    assert!(shell.run("submit all.json --file scan.pdf", 2).await.stderr.contains("documents[1]"));

    app.sim.add_rule(Rule::post("/v1/documents").times(1).fail(400));
    let submit = "submit all.json --file documents[1]=scan.pdf --wait";
    let failed = shell.json(submit, 1).await.remove(0);
    shell.run(&format!("{submit} --resumes {}", job_id(&failed)), 0).await;
    assert_eq!(app.sim.dossiers(OPCO).len(), 1);
    assert_eq!(app.sim.writes().last().unwrap().file.as_ref().unwrap().size, "%PDF-1.4 scan".len());
}

#[tokio::test]
async fn a_watch_shows_each_revision_once_though_the_relay_is_killed() {
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let mut app = Setup::new().set("grpc_listen", address).set("jobs.lease", "2s").start().await;
    let shell = Shell::new(&app);
    let held = app.sim.add_rule(Rule::post("/v1/conventions").hold());
    let id = shell.cfa.submit(&Sample::of(Kind::Composite)).await;
    app.wait_for_writes(2).await;
    let mut command = shell.command(&format!("watch {id} --from-start --json"));
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut seen = vec![in_time("a first change", lines.next_line()).await.unwrap().unwrap()];

    app.replicas[0].stop(Signal::SIGKILL).await;
    app.sim.release(held);
    app.add_replica().await;
    while let Some(line) = in_time("a change", lines.next_line()).await.unwrap() {
        seen.push(line);
    }
    assert!(watch.wait().await.unwrap().success());
    let jobs: Vec<Value> = seen.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(jobs.iter().zip(1..).all(|(job, revision)| job["revision"] == revision), "{seen:#?}");
    assert_eq!(jobs.last().unwrap()["status"], "completed");
}

#[tokio::test]
async fn an_opcos_words_stay_text() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    app.sim.add_rule(Rule::writes().answer(400, json!({"comment": "refusé \x1b[2J \u{9b}2J \u{202e}"})));
    shell.save("dossier.json", Kind::Dossier.text());
    let id = job_id(&shell.json("submit dossier.json", 0).await[0]).to_owned();
    for line in ["submit dossier.json --wait", &format!("status {id}"), &format!("status {id} --json")] {
        let shown = shell.run(line, 1).await.stdout;
        assert!(shown.contains("refusé") && !shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}

#[tokio::test]
async fn an_unknown_outcome_has_its_own_exit_code_and_is_resolved() {
    let app = Setup::new().set("jobs.settle", "100ms").start().await;
    let shell = Shell::new(&app);
    app.sim.add_rule(Rule::writes().drop_connection());
    shell.save("facture.json", Kind::Facture.text());
    let id = job_id(&shell.json("submit facture.json --wait", 6).await[0]).to_owned();
    assert_eq!(shell.json("jobs --error-code outcome_unknown", 0).await.len(), 1);

    shell.run(&format!("resolve {id}"), 2).await;
    shell.run(&format!("resolve {id} --arrived --numero-interne-facture 0042"), 0).await;
    let job = shell.json(&format!("watch {id}"), 0).await.pop().unwrap();
    assert_eq!((job["result"]["numeroInterneFacture"].as_str(), app.sim.writes().len()), (Some("0042"), 1));
}

#[tokio::test]
async fn a_job_in_a_paused_lane_is_cancelled() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    assert_eq!(shell.json("lanes pause opco-ep", 0).await[0]["pause"]["reason"], "paused");
    let id = shell.cfa.submit(&Sample::dossier()).await;
    assert_eq!(shell.json(&format!("cancel {id}"), 0).await[0]["status"], "cancelled");
    shell.run(&format!("watch {id}"), 4).await;
    assert!(shell.run("lanes resume opco-ep", 0).await.stdout.contains("running"));
}

#[tokio::test]
async fn faults_are_named_and_nothing_is_queued() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    shell.save("good.json", Kind::Dossier.text());
    shell.save("empty.json", "{}");
    shell.save("latin1.json", b"{\"cerfa\": \"Zo\xe9\"}");
    shell.save("huge.json", vec![b' '; (32 << 20) + 1]);
    assert!(shell.run("validate good.json", 0).await.stdout.contains("valid for opco-ep"));
    let refusal = shell.json("validate empty.json --type dossier", 3).await.remove(0);
    assert_eq!(refusal["error"]["details"][0]["path"], "cerfa");

    let nobody = format!("jobs --url http://127.0.0.1:{}", free_port().unwrap());
    for (line, exit, cause) in [
        ("submit empty.json", 2, "--type"),
        ("submit absent.json", 2, "cannot read absent.json"),
        ("submit latin1.json", 3, "UTF-8"),
        ("submit huge.json", 3, "32 MiB"),
        ("submit good.json --opco akto", 3, "UNKNOWN_OPCO"),
        ("status 00000000-0000-0000-0000-000000000000", 3, "NOT_FOUND"),
        ("jobs --url 127.0.0.1:1", 2, "http://HOST:PORT"),
        (&nobody, 5, "cannot reach"),
    ] {
        let said = shell.run(line, exit).await.stderr;
        assert!(said.contains(cause), "{line}: {said}");
    }
    assert_eq!(app.count("jobs").await, 0);
}

#[tokio::test]
async fn a_new_key_from_a_file_keeps_the_jobs() {
    let app = App::start().await;
    let shell = Shell::new(&app);
    let job = shell.cfa.deliver(&Sample::dossier()).await;
    shell.save("new-key", "\u{feff}the-new-key\r\n");
    shell.run("replace-key --new-key-file new-key", 0).await;
    shell.run("jobs", 3).await;
    assert_eq!(shell.json("jobs --api-key-file new-key", 0).await[0]["jobId"], job["jobId"]);
}

#[tokio::test]
async fn a_certificate_and_a_token_reach_a_guarded_relay() {
    let files = folder();
    let save = |name: &str, content: String| {
        let path = files.path().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    };
    let [(server, server_key), (client, client_key)] = ["server", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        (save(name, made.cert.pem()), save(&format!("{name}-key"), made.signing_key.serialize_pem()))
    });
    let token = "caller-token-of-the-tests";
    let setup = Setup::new().set("tls.cert_file", &server).set("tls.key_file", server_key);
    let app = setup.set("tls.client_ca_file", &client).set("caller_tokens", [token]).start().await;

    let shell = Shell::new(&app);
    shell.save("token", token);
    let jobs = format!("jobs --url https://{} --ca-file {server}", app.replicas[0].address("grpc"));
    let identity = format!("--cert-file {client} --cert-key-file {client_key}");
    shell.run(&format!("{jobs} {identity} --token-file token"), 0).await;
    shell.run(&format!("{jobs} --token-file token"), 5).await;
    assert!(shell.run(&format!("{jobs} {identity}"), 3).await.stderr.contains("UNAUTHENTICATED"));
}
