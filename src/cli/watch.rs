//! Follows a job to its end, and reconnects when the stream breaks.

use std::io;

use super::{
    args::{Caller, RetryOptions},
    connection::Jobs,
    error::{Error, Exit, Result},
    output::{Output, line},
    retry::Backoff,
    tables,
};
use crate::proto::{Job, StepState, StreamJobStatusRequest};

pub async fn watch(
    job_id: &str,
    from_start: bool,
    retry: RetryOptions,
    caller: &Caller,
    out: Output,
) -> Result<Exit> {
    let mut watcher = JobWatcher::new(caller.jobs().await?, job_id, from_start, retry);
    let job = if out.json {
        watcher.follow(|_, job| out.job(job.clone())).await?
    } else {
        watcher.print_changes().await?
    };
    Ok(Exit::of(&job))
}

pub struct JobWatcher {
    jobs: Jobs,
    request: StreamJobStatusRequest,
    retry: RetryOptions,
    backoff: Backoff,
    /// The last state received. Its revision is 0 until the first message.
    latest: Job,
}

impl JobWatcher {
    pub fn new(jobs: Jobs, job_id: &str, from_start: bool, retry: RetryOptions) -> Self {
        let request = StreamJobStatusRequest {
            job_id: job_id.into(),
            after_revision: from_start.then_some(0),
            ..Default::default()
        };
        Self { jobs, request, retry, backoff: Backoff::new(retry), latest: Job::default() }
    }

    /// Prints each step's changes as they come, then how the job ended.
    pub async fn print_changes(&mut self) -> Result<Job> {
        let job = self.follow(describe).await?;
        line(&format!("job {} {}", job.job_id, tables::status(&job)))?;
        tables::remarks(&job)?;
        Ok(job)
    }

    /// Calls `show(previous, current)` once for each revision, and returns the job's final state.
    pub async fn follow(&mut self, mut show: impl FnMut(&Job, &Job) -> io::Result<()>) -> Result<Job> {
        while let Err(error) = self.read_stream(&mut show).await {
            self.backoff.after(error).await?;
        }
        Ok(self.latest.clone())
    }

    async fn read_stream(&mut self, show: &mut impl FnMut(&Job, &Job) -> io::Result<()>) -> Result<()> {
        let mut stream = self.jobs.stream_job_status(self.request.clone()).await?.into_inner();
        while let Some(reply) = stream.message().await? {
            let job = reply.job.unwrap_or_default();
            self.backoff = Backoff::new(self.retry);
            if job.revision > self.latest.revision {
                // After a reconnection, ask for this revision again: receiving it resets the backoff
                // even if the job has not changed.
                self.request.after_revision = Some(job.revision - 1);
                show(&self.latest, &job)?;
                self.latest = job;
            }
        }
        if self.latest.finish_time.is_none() {
            return Err(Error::unreachable("the stream closed before the job ended"));
        }
        Ok(())
    }
}

fn describe(before: &Job, job: &Job) -> io::Result<()> {
    let time = tables::time(job.update_time);
    let say = |subject: &str, news: &str| line(format!("{time}  {subject:<13} {news}").trim_end());
    if job.note != before.note && !job.note.is_empty() {
        say("note", &job.note)?;
    }
    let earlier = tables::steps(before);
    for (index, step) in tables::steps(job).iter().enumerate() {
        if earlier.get(index) != Some(step) {
            let news = match step.state() {
                StepState::Processing if step.attempts > 1 => format!("(attempt {})", step.attempts),
                _ => step.result_json.clone(),
            };
            say(&step.name, &format!("{}  {news}", tables::step_status(step)))?;
        }
    }
    // A sync counts batches, which are not listed as steps.
    if let Some(progress) = &job.progress
        && progress.total as usize != progress.steps.len()
        && job.progress != before.progress
    {
        say("batches", &format!("{}/{}", progress.completed, progress.total))?;
    }
    match &job.wait {
        Some(wait) if job.wait != before.wait => say("", &wait.message),
        _ => Ok(()),
    }
}
