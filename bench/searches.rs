//! Times the requests that the console's pages make, over a million jobs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use opco_relay::simulator::Rule;
use reqwest::Method;
use serde_json::{Value, json};

use crate::callers::{api_key, json_of};
use crate::cluster::{Cluster, Rate};
use crate::load::Load;
use crate::rig::{OPCO, OTHER_OPCO};
use crate::{Args, Figures, clones, quantile};

const TENANTS: usize = 200;
const DELIVERIES_PER_TENANT: usize = 5;
/// How often each request is timed, each time about another tenant, job and day.
const SAMPLES: usize = 19;

/// What a reply must show.
enum Expected {
    /// The job that was looked for, and no other.
    TheJob,
    SomeJobs,
    NoJob,
    /// Something at this JSON pointer.
    Field(&'static str),
}

pub async fn measure(args: &Args, flat: Load) -> Result<Figures> {
    let mut cluster = Cluster::new(args).await?;
    cluster.restart(Rate::Unlimited, &[]).await?;
    let keys = Vec::from_iter((0..args.scaled(TENANTS)).map(api_key));
    let delivered = end_some_jobs(&cluster, &keys).await?;
    clones::add(&cluster.rig, args.scaled(1_000_000)).await?;
    Load { jobs: args.scaled(10_000), tenants: keys.len(), ..flat }.submit(&cluster.rig).await?;
    clones::vacuum(&cluster.rig).await?;
    // A numeroExterne is indexed a few seconds after its delivery.
    for job in &delivered {
        let path = search(&format!("q={}", text(&job["numbers"]["numeroExterne"])));
        let is_found = async || Ok(ask(&cluster, &path).await?["jobs"][0].is_object().then_some(()));
        cluster.until("a numeroExterne to be indexed", is_found).await?;
    }

    let mut times = Vec::new();
    for sample in 0..SAMPLES {
        let tenant = sample * keys.len() / SAMPLES;
        let job = &delivered[tenant];
        for (at, (name, path, expected)) in requests(job, tenant, sample).into_iter().enumerate() {
            let start = Instant::now();
            let reply = ask(&cluster, &path).await?;
            if sample == 0 {
                times.push((name, Vec::new()));
            }
            times[at].1.push(start.elapsed().as_secs_f64() * 1e3);
            ensure!(expected.is_met_by(&reply, job), "{name}: {path} gave {reply}");
        }
    }
    let figures = times.into_iter().flat_map(|(name, times)| {
        [
            (format!("{name}_p50_ms"), quantile(times.clone(), 0.5)),
            (format!("{name}_max_ms"), quantile(times, 1.0)),
        ]
    });
    Ok(figures.collect())
}

/// Makes the jobs that are then cloned, of which 2% fail and 1% are cancelled. Returns each tenant's first
/// delivery, and leaves the lane paused.
async fn end_some_jobs(cluster: &Cluster<'_>, keys: &[String]) -> Result<Vec<Value>> {
    let mut delivered = Vec::new();
    for (tenant, key) in keys.iter().enumerate() {
        let name = json!({ "name": format!("CFA {tenant:03} des Métiers") });
        json_of(cluster.request(Method::PATCH, key, "/tenant").json(&name)).await?;
        delivered.push(cluster.completed(key, &cluster.submit_dossier(key).await?).await?);
    }
    let mut others = Vec::new();
    for key in keys.iter().cycle().take(keys.len() * (DELIVERIES_PER_TENANT - 1)) {
        others.push((key, cluster.submit_dossier(key).await?));
    }
    for (key, id) in others {
        cluster.completed(key, &id).await?;
    }
    cluster.sim.add_rule(Rule::writes().fail(400));
    for key in keys.iter().step_by(10) {
        let path = format!("jobs/{}", text(&cluster.submit_dossier(key).await?));
        let has_failed = async || Ok((cluster.get(key, &path).await?["status"] == "failed").then_some(()));
        cluster.until("a job to fail", has_failed).await?;
    }
    cluster.rig.pause(OPCO).await?;
    for key in keys.iter().step_by(20) {
        let path = format!("jobs/{}/cancel", text(&cluster.submit_dossier(key).await?));
        json_of(cluster.request(Method::POST, key, &path)).await?;
    }
    Ok(delivered)
}

/// Each request's name, its path and what it must find. `job` is a delivery of `tenant`.
fn requests(job: &Value, tenant: usize, days_ago: usize) -> Vec<(&'static str, String, Expected)> {
    use Expected::{Field, NoJob, SomeJobs, TheJob};
    let (id, tenant_id, numbers) = (text(&job["jobId"]), text(&job["tenantId"]), &job["numbers"]);
    let day = |ago: usize| (Utc::now() - TimeDelta::days(ago as i64)).date_naive();
    let one_day = format!("createdAfter={}&createdBefore={}", day(days_ago + 1), day(days_ago));
    let searches = [
        ("newest", String::new(), SomeJobs),
        ("reference", format!("q={}", text(&job["reference"])), TheJob),
        ("numero_interne", format!("q={}", text(&numbers["numeroInterne"])), TheJob),
        ("numero_externe", format!("q={}", text(&numbers["numeroExterne"])), TheJob),
        ("id_start", format!("q={}", &id[..8]), SomeJobs),
        ("tenant_name", format!("q=cfa {tenant:03}"), SomeJobs),
        ("many_tenants", "q=metiers".into(), SomeJobs),
        ("tenant_id", format!("tenantId={tenant_id}"), SomeJobs),
        ("time", one_day.clone(), SomeJobs),
        ("tenant_and_time", format!("tenantId={tenant_id}&{one_day}"), SomeJobs),
        ("cause", "errorCode=OPCO_REJECTED".into(), SomeJobs),
        ("failed", "status=failed".into(), SomeJobs),
        ("cancelled", "status=cancelled".into(), SomeJobs),
        ("pending", "status=pending".into(), SomeJobs),
        // The jobs that wait are the newest, and may be all that this search tests.
        ("completed", "status=completed".into(), Field("/counts")),
        ("none_by_text", format!("q=no such text {tenant}"), NoJob),
        ("none_by_cause", "errorCode=OUTCOME_UNKNOWN".into(), NoJob),
        ("none_by_status", "status=processing".into(), NoJob),
        ("none_by_type", format!("type=composite&{one_day}"), NoJob),
        ("none_by_opco", format!("opcoId={OTHER_OPCO}"), NoJob),
        ("none_of_tenant", format!("tenantId={tenant_id}&type=composite"), NoJob),
    ];
    let pages = [
        ("job", format!("jobs/{id}"), Field("/history")),
        ("lanes", "lanes".into(), Field("/0/opcoId")),
        ("recent_failures", "failures".into(), Field("/groups/0/count")),
    ];
    searches
        .into_iter()
        .map(|(name, filter, expected)| (name, search(&filter), expected))
        .chain(pages)
        .collect()
}

/// The console asks for the counts with every page.
fn search(filter: &str) -> String {
    format!("jobs?pageSize=25&count=true&{filter}")
}

async fn ask(cluster: &Cluster<'_>, path: &str) -> Result<Value> {
    let setup = &cluster.rig.setup;
    let request = cluster.http.get(format!("http://{}/api/{path}", setup.listeners.admin));
    json_of(request.bearer_auth(&setup.admin_token)).await.with_context(|| path.to_owned())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Expected {
    fn is_met_by(&self, reply: &Value, job: &Value) -> bool {
        let (first, total) = (&reply["jobs"][0], reply["counts"]["total"].as_u64());
        match self {
            Self::TheJob => first["jobId"] == job["jobId"] && total == Some(1),
            Self::SomeJobs => first.is_object() && total > Some(0),
            Self::NoJob => first.is_null() && total == Some(0),
            Self::Field(pointer) => reply.pointer(pointer).is_some_and(|field| !field.is_null()),
        }
    }
}
