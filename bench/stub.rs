//! An OPCO that accepts everything, and a webhook receiver. It does far less than the simulator, so that
//! it takes little CPU from the service under test.
//!
//! Each job's paperwork holds a marker with the job's index, by which the stub counts its calls. Each
//! record's number is that marker and the route's name, so the later steps of a composite carry it back.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio_util::task::AbortOnDropHandle;

const MARK: &str = "BENCHJOB";
const DIGITS: usize = 9;
pub const HOOK_PATH: &str = "/hook";

pub fn marker(index: usize) -> String {
    format!("{MARK}{index:0DIGITS$}")
}

fn marked_index(body: &[u8]) -> Option<usize> {
    let digits = &body[memchr::memmem::find(body, MARK.as_bytes())? + MARK.len()..];
    str::from_utf8(digits.get(..DIGITS)?).ok()?.parse().ok()
}

pub struct Job {
    pub sent: Instant,
    pub calls_due: u8,
    /// When its last call came.
    pub arrived: Option<Instant>,
}

/// What was submitted, and what has reached the stub.
#[derive(Default)]
pub struct Ledger {
    pub jobs: Vec<Job>,
    pub arrived: usize,
    pub events: usize,
    pub last_event: Option<Instant>,
    /// Submits that were told to try again later.
    pub refusals: usize,
    /// The first call that should not have come.
    pub fault: Option<String>,
}

impl Ledger {
    pub fn count_event(&mut self) {
        self.events += 1;
        self.last_event = Some(Instant::now());
    }

    fn count_call(&mut self, index: usize) -> Option<()> {
        let job = self.jobs.get_mut(index)?;
        job.calls_due = job.calls_due.checked_sub(1)?;
        if job.calls_due == 0 {
            job.arrived = Some(Instant::now());
            self.arrived += 1;
        }
        Some(())
    }
}

pub struct Stub {
    pub url: String,
    pub ledger: Arc<Mutex<Ledger>>,
    _server: AbortOnDropHandle<()>,
}

impl Stub {
    pub fn start(delay: Duration) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        // A long accept backlog, since a dropped connection attempt would cost its job a second.
        let listener = socket.listen(4096)?;
        let url = format!("http://{}", listener.local_addr()?);
        let ledger = Arc::<Mutex<Ledger>>::default();
        let shared = ledger.clone();
        let server = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let ledger = shared.clone();
                let service = hyper::service::service_fn(move |call| answer(ledger.clone(), delay, call));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(Self { url, ledger, _server: AbortOnDropHandle::new(server) })
    }
}

async fn answer(
    ledger: Arc<Mutex<Ledger>>,
    delay: Duration,
    call: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let (head, body) = call.into_parts();
    let (path, body) = (head.uri.path(), body.collect().await?.to_bytes());
    let reply = if path.ends_with("/token") {
        r#"{"access_token":"stub","token_type":"Bearer","expires_in":3600}"#.to_owned()
    } else if path.ends_with("/v1/status") {
        r#"{"status":"healthy"}"#.to_owned()
    } else if path == HOOK_PATH {
        ledger.lock().count_event();
        "{}".to_owned()
    } else {
        let index = marked_index(&body);
        if index.and_then(|index| ledger.lock().count_call(index)).is_none() {
            let fault = format!("the OPCO got a call too many: {} {path}, of job {index:?}", head.method);
            ledger.lock().fault.get_or_insert(fault);
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let id =
            format!("{}-{}", marker(index.unwrap_or_default()), path.rsplit('/').next().unwrap_or_default());
        if path.ends_with("/factures") {
            format!(r#"{{"numeroInterneFacture":"{id}","numeroInterneDocument":"{id}-file"}}"#)
        } else {
            format!(r#"{{"status":"success","numeroInterne":"{id}","numeroExterne":"{id}"}}"#)
        }
    };
    Ok(Response::builder().header("content-type", "application/json").body(reply.into())?)
}
