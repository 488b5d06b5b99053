//! What a newcomer sees of `./dev`: one dossier delivered, and what to try next.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use super::{Listeners, Setup};

const SAMPLE: &str = crate::job::Kind::Dossier.spec().sample;
const API_KEY: &str = "demo-key";

pub async fn deliver_sample(http: SocketAddr) -> Result<()> {
    let client = Client::builder().no_proxy().build()?;
    let submit = client.post(format!("http://{http}/opco-ep/dossiers"));
    let accepted = ask(submit.header("content-type", "application/json").body(SAMPLE)).await?;
    let path = accepted["statusUrl"].as_str().context("the service gave no statusUrl")?;
    println!("Sent samples/dossier.json to the simulated OPCO EP: {path}");

    for _ in 0..1200 {
        let job = ask(client.get(format!("http://{http}{path}"))).await?;
        match job["status"].as_str() {
            Some("pending" | "processing") => tokio::time::sleep(Duration::from_millis(25)).await,
            Some("completed") => {
                println!("It is completed: {}", job["result"]);
                return Ok(());
            }
            _ => bail!("the sample was not delivered: {job}"),
        }
    }
    // This is no error: the last run may have left a paused lane or a long queue.
    println!("It is still waiting. The console shows why.");
    Ok(())
}

async fn ask(request: RequestBuilder) -> Result<Value> {
    let reply = request.header("x-api-key", API_KEY).send().await?;
    ensure!(reply.status().is_success(), "the service answered {}: {}", reply.status(), reply.text().await?);
    Ok(reply.json().await?)
}

pub fn suggest_next_steps(setup: &Setup, binary: &Path, dir: &Path) -> Result<()> {
    let Setup { listeners: Listeners { grpc, http, admin }, admin_token, opcos_url, .. } = setup;
    let binary = binary.strip_prefix(std::env::current_dir()?).unwrap_or(binary);
    let binary = shell_word(&Path::new(".").join(binary).to_string_lossy());
    let dir = dir.display();
    println!(
        r#"
Submit over REST:
  curl -H 'X-API-KEY: {API_KEY}' -H 'Content-Type: application/json' -d @samples/dossier.json 'http://{http}/dossiers?opcoId=opco-ep'

Submit over gRPC and watch the steps:
  OPCO_RELAY_API_KEY={API_KEY} {binary} submit --url http://{grpc} --opco opco-ep --wait samples/dossier.json

List the jobs with a stock gRPC client:
  grpcurl -plaintext -H 'x-api-key: {API_KEY}' {grpc} opcorelay.v1.JobService/ListJobs

Console      http://{admin}/#token={admin_token}
Admin token  {admin_token}
Simulator    {opcos_url}
Logs         {dir}/*.log

Ready. Ctrl-C stops everything."#
    );
    Ok(())
}

fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
