//! `submit` and `validate`.

use std::{io, path::Path};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::{
    args::{Caller, Sources, Submission},
    connection::Jobs,
    draft,
    error::{Error, Exit, Result},
    output::{Output, line, note, object, progress_bar, remark},
    retry::with_retries,
    tables,
    watch::JobWatcher,
};
use crate::{
    proto::{GetJobRequest, Job, JobState, SubmitJobRequest, SubmitJobResponse},
    view::{DetailView, JobView, PlannedCallView},
};

/// Each file being sent may take 32 MiB of memory.
const FILES_AT_ONCE: usize = 8;

struct Accepted {
    reply: SubmitJobResponse,
    /// The job that the request repeats, if it ended without delivering and `--wait` will not report it.
    undelivered: Option<Job>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DryRun {
    opco_id: String,
    warnings: Vec<DetailView>,
    calls: Vec<PlannedCallView>,
}

pub async fn submit(options: Submission, caller: &Caller, out: Output) -> Result<Exit> {
    let paths = draft::json_files(&options.sources)?;
    if paths.len() > 1 && (options.idempotency_key.is_some() || options.resumes.is_some()) {
        return Err(Error::usage("--idempotency-key and --resumes go with one JSON file"));
    }
    let jobs = caller.jobs().await?;
    let mut accepted = Vec::new();
    let sent = each_file(
        "sending",
        paths.iter().map(|path| (path.as_path(), send(path, &options, jobs.clone()))),
        out,
        |path, answer| {
            // With --wait, a script gets one line for each file, when its job ends.
            if !(out.json && options.wait) {
                print_accepted(path, &answer, out)?;
            }
            accepted.push((path, answer.reply.job_id));
            Ok(answer.undelivered.as_ref().map_or(Exit::Done, Exit::of))
        },
    )
    .await?;
    if !options.wait || sent == Exit::Unavailable {
        if out.json && options.wait {
            note(&format!("{} jobs were accepted: run this again to follow them.", accepted.len()))?;
        }
        return Ok(sent);
    }

    let watcher = |job_id, from_start| JobWatcher::new(jobs.clone(), job_id, from_start, options.retry);
    if let ([_], [(_, job_id)], false) = (&paths[..], &accepted[..], out.json) {
        return Ok(Exit::of(&watcher(job_id, true).print_changes().await?));
    }
    let ends = accepted
        .iter()
        .map(|(path, job_id)| (*path, async { watcher(job_id, false).follow(|_, _| Ok(())).await }));
    Ok(sent.max(each_file("delivering", ends, out, |path, job| print_ended(path, job, out)).await?))
}

pub async fn validate(sources: Sources, caller: &Caller, out: Output) -> Result<Exit> {
    let paths = draft::json_files(&sources)?;
    let jobs = caller.jobs().await?;
    let check = async |path| {
        let request = SubmitJobRequest { validate_only: true, ..draft::request(path, &sources)? };
        Ok(jobs.clone().submit_job(request).await?.into_inner())
    };
    each_file("checking", paths.iter().map(|path| (path.as_path(), check(path))), out, |path, reply| {
        let warnings = reply.warnings;
        if out.json {
            let warnings: Vec<_> = warnings.into_iter().map(DetailView::from).collect();
            let calls = reply.calls.into_iter().map(PlannedCallView::from).collect();
            object(Some(path), DryRun { opco_id: reply.opco_id, warnings, calls })?;
        } else {
            let but = if warnings.is_empty() { "" } else { ", but the OPCO may refuse it" };
            line(&format!("{}: valid for {}{but}", path.display(), reply.opco_id))?;
            warnings.iter().try_for_each(|warning| line(&remark(warning)))?;
        }
        Ok(Exit::Done)
    })
    .await
}

async fn send(path: &Path, options: &Submission, mut jobs: Jobs) -> Result<Accepted> {
    let mut request = draft::request(path, &options.sources)?;
    request.set_priority(options.priority);
    if let Some(failed) = &options.resumes {
        // Unchanged paperwork may resume its own failed job, and is then a new one.
        request.idempotency_key += &format!("-resumes-{}", failed.to_lowercase());
        request.resumes.clone_from(failed);
    }
    if options.allow_duplicate {
        // The content's own key names the first job. This one is fixed too, so a rerun adds no third copy.
        request.idempotency_key += "-allow-duplicate";
        request.allow_duplicate = true;
    }
    if let Some(key) = &options.idempotency_key {
        request.idempotency_key.clone_from(key);
    }
    request.reference = options.reference.clone().unwrap_or_default();
    let reply =
        with_retries(options.retry, async || jobs.submit_job(request.clone()).await).await?.into_inner();
    let mut undelivered = None;
    if !options.wait && matches!(reply.job_state(), JobState::Failed | JobState::Cancelled) {
        // The reply does not say why the job failed, which the exit code depends on.
        let request = GetJobRequest { job_id: reply.job_id.clone(), ..Default::default() };
        undelivered = jobs.get_job(request).await?.into_inner().job;
    }
    Ok(Accepted { reply, undelivered })
}

/// Runs a few files' work at a time under a progress bar, and reports each in order.
/// A faulty file does not stop the others, but an unreachable relay does.
async fn each_file<'a, T>(
    doing: &'static str,
    work: impl ExactSizeIterator<Item = (&'a Path, impl Future<Output = Result<T>>)>,
    out: Output,
    mut report: impl FnMut(&'a Path, T) -> io::Result<Exit>,
) -> Result<Exit> {
    let total = work.len();
    let bar = progress_bar(doing, total);
    let mut outcomes =
        stream::iter(work).map(async |(path, work)| (path, work.await)).buffered(FILES_AT_ONCE);
    let (mut worst, mut fine) = (Exit::Done, 0);
    while let Some((path, outcome)) = outcomes.next().await {
        let exit = bar.suspend(|| match outcome {
            Ok(value) => report(path, value),
            Err(error) => out.error(Some(path), &error).map(|()| error.exit),
        })?;
        bar.inc(1);
        worst = worst.max(exit);
        fine += usize::from(exit == Exit::Done);
        if exit == Exit::Unavailable {
            break;
        }
    }
    bar.finish_and_clear();
    if total > 1 && !out.json {
        note(&format!("{doing}: {fine} of {total} succeeded"))?;
    }
    Ok(worst)
}

fn print_accepted(path: &Path, Accepted { reply, undelivered }: &Accepted, out: Output) -> io::Result<()> {
    let (file, job_id, state) = (path.display(), &reply.job_id, reply.job_state().to_string());
    if out.json {
        let mut answer = json!({"jobId": job_id, "opcoId": reply.opco_id, "status": "pending"});
        if reply.duplicate {
            (answer["status"], answer["jobStatus"]) = ("duplicate".into(), state.into());
        }
        return object(Some(path), answer);
    }
    if !reply.duplicate {
        return line(&format!("{file}: accepted as job {job_id}"));
    }
    let status = undelivered.as_ref().map_or(state, tables::status);
    line(&format!("{file}: already submitted as job {job_id}, now {status}"))?;
    undelivered.iter().try_for_each(tables::remarks)
}

fn print_ended(path: &Path, job: Job, out: Output) -> io::Result<Exit> {
    let exit = Exit::of(&job);
    if out.json {
        object(Some(path), JobView::from(job))?;
    } else {
        line(format!("{}: {}  {}", path.display(), tables::status(&job), job.result_json).trim_end())?;
        tables::remarks(&job)?;
    }
    Ok(exit)
}
