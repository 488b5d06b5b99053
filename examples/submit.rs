//! Submits a dossier with the generated client, and prints its job's changes until it ends.
//!
//! `OPCO_RELAY_API_KEY=… cargo run --example submit -- opco-ep samples/dossier.json contract-42`

use std::{env, fs};

use anyhow::{Context, bail};
use opco_relay::proto::{
    JobState, Paperwork, StreamJobStatusRequest, SubmitJobRequest, job_service_client::JobServiceClient,
    submit_job_request::Work,
};
use tonic::{Request, metadata::AsciiMetadataValue, transport::Endpoint};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, opco_id, path, idempotency_key] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: submit OPCO_ID DOSSIER.json IDEMPOTENCY_KEY");
    };
    let url = env::var("OPCO_RELAY_URL").unwrap_or("http://127.0.0.1:50051".into());
    let api_key: AsciiMetadataValue =
        env::var("OPCO_RELAY_API_KEY").context("OPCO_RELAY_API_KEY")?.parse()?;

    let channel = Endpoint::new(url)?.connect().await?;
    let mut jobs = JobServiceClient::with_interceptor(channel, |mut request: Request<()>| {
        request.metadata_mut().insert("x-api-key", api_key.clone());
        Ok(request)
    });

    let dossier = Paperwork { json: fs::read_to_string(path).context(path.clone())?, file: None };
    let request = SubmitJobRequest {
        opco_id: opco_id.clone(),
        // With the same key, running this again finds the same job and sends nothing.
        idempotency_key: idempotency_key.clone(),
        work: Some(Work::Dossier(dossier)),
        ..Default::default()
    };
    let job_id = jobs.submit_job(request).await?.into_inner().job_id;

    let request = StreamJobStatusRequest { job_id, after_revision: Some(0), ..Default::default() };
    let mut changes = jobs.stream_job_status(request).await?.into_inner();
    let mut last = None;
    while let Some(job) = changes.message().await?.and_then(|change| change.job) {
        println!("{} {:?}", job.job_id, job.state());
        last = Some(job);
    }
    let job = last.context("the stream was empty")?;
    if job.state() != JobState::Completed {
        bail!("the job did not complete: {:?}", job.error);
    }
    println!("{}", job.result_json);
    Ok(())
}
