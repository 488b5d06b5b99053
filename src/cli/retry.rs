//! Waits between the tries of a call that is safe to repeat.

use std::time::{Duration, Instant};

use tonic::Status;

use super::{
    args::RetryOptions,
    error::{Error, Result},
    output,
};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub async fn with_retries<T>(
    retry: RetryOptions,
    mut call: impl AsyncFnMut() -> Result<T, Status>,
) -> Result<T> {
    let mut backoff = Backoff::new(retry);
    loop {
        match call().await {
            Ok(reply) => return Ok(reply),
            Err(status) => backoff.after(status.into()).await?,
        }
    }
}

pub struct Backoff {
    retry_for: Duration,
    first_failure: Option<Instant>,
    wait: Duration,
}

impl Backoff {
    pub fn new(retry: RetryOptions) -> Self {
        Self { retry_for: retry.retry_for, first_failure: None, wait: FIRST_WAIT }
    }

    /// Sleeps until the next try is due, or returns the error if it is final or time has run out.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let Some(advised) = error.retry_after else { return Err(error) };
        let wait = advised.max(self.wait.mul_f64(rand::random_range(0.5..=1.0)));
        let spent = self.first_failure.map_or(Duration::ZERO, |since| since.elapsed());
        if spent + wait > self.retry_for {
            return Err(error);
        }
        if self.first_failure.is_none() {
            self.first_failure = Some(Instant::now());
            let retry_for = humantime::format_duration(self.retry_for);
            output::note(&format!("{}; retrying for up to {retry_for}", error.message))?;
        }
        self.wait = LONGEST_WAIT.min(self.wait * 2);
        tokio::time::sleep(wait).await;
        Ok(())
    }
}
