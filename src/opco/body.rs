//! A request body that records whether it was sent whole, and stops if the replica loses its lease.
//!
//! A server cannot act on a request that lacks its end. So the last frame is the point of no return: the
//! lease is checked right before it, and until it is handed over the request is surely not delivered.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Frame, SizeHint};
use tokio::sync::oneshot;

use crate::job::CallBody;

/// Returns whether the lease under which the job was claimed is still valid.
pub type LeaseCheck = Arc<dyn Fn() -> bool + Send + Sync>;

/// What a socket accepts in one write, even when it has just opened.
const SMALL_BYTES: usize = 8 * 1024;
/// hyper writes out all that it was given, even after the call has ended, so a file goes in slices.
const MAX_FRAME_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendState {
    /// The last frame was handed to the connection, so the request may have arrived.
    Whole,
    /// The lease was lost before the last frame.
    Withheld,
    /// The call ended before the last frame.
    Unfinished,
}

/// The caller's handle on a [`GuardedBody`]. The connection's task polls the body and may outlive the call,
/// so whichever sets the [`SendState`] first decides it. Dropping this stops a body that is not yet whole.
pub struct SendTracker(Arc<OnceLock<SendState>>);

impl SendTracker {
    pub fn finish(&self) -> SendState {
        *self.0.get_or_init(|| SendState::Unfinished)
    }
}

impl Drop for SendTracker {
    fn drop(&mut self) {
        self.finish();
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the request was stopped before its end")]
pub struct Stopped;

pub struct GuardedBody {
    frames: VecDeque<Bytes>,
    /// Resolves once the connection has written the frame before the last.
    written: Option<oneshot::Receiver<()>>,
    lease_holds: LeaseCheck,
    state: Arc<OnceLock<SendState>>,
}

impl GuardedBody {
    pub fn new(mut frames: VecDeque<Bytes>, lease_holds: LeaseCheck) -> (Self, SendTracker) {
        // hyper asks for more frames while it still buffers up to 400 KB. If the last frame were queued
        // behind those, a replica that froze in the meantime would complete the request on waking.
        let mut written = None;
        if frames.len() > 1 && length(&frames) > SMALL_BYTES as u64 {
            let (signal, receiver) = oneshot::channel();
            let before_last = frames.len() - 2;
            let bytes = std::mem::take(&mut frames[before_last]);
            frames[before_last] = Bytes::from_owner(Watched { bytes, _signal: signal });
            written = Some(receiver);
        }
        let state = Arc::default();
        (Self { frames, written, lease_holds, state: Arc::clone(&state) }, SendTracker(state))
    }
}

impl http_body::Body for GuardedBody {
    type Data = Bytes;
    type Error = Stopped;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Stopped>>> {
        let last = match self.frames.len() {
            0 => return Poll::Ready(None),
            left => left == 1,
        };
        if last && let Some(written) = &mut self.written {
            let _dropped = ready!(Pin::new(written).poll(context));
            self.written = None;
        }
        if !(self.lease_holds)() {
            self.state.get_or_init(|| SendState::Withheld);
        }
        let may_go = if last { self.state.set(SendState::Whole).is_ok() } else { self.state.get().is_none() };
        if !may_go {
            return Poll::Ready(Some(Err(Stopped)));
        }
        let bytes = match self.frames.front_mut() {
            Some(front) if !last && front.len() > MAX_FRAME_BYTES => Some(front.split_to(MAX_FRAME_BYTES)),
            _ => self.frames.pop_front(),
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(length(&self.frames))
    }
}

fn length(frames: &VecDeque<Bytes>) -> u64 {
    frames.iter().map(|frame| frame.len() as u64).sum()
}

/// Bytes that signal when they are dropped.
struct Watched {
    bytes: Bytes,
    _signal: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The content type and frames of a JSON body. The last frame holds the closing brace.
pub fn json(mut json: Bytes) -> (HeaderValue, VecDeque<Bytes>) {
    let frames = match json.trim_ascii_end().len().saturating_sub(SMALL_BYTES) {
        0 => [json].into(),
        cut => [json.split_to(cut), json].into(),
    };
    (HeaderValue::from_static("application/json"), frames)
}

/// The content type and frames of a multipart body. The last frame is the closing boundary.
pub fn multipart(part: &str, call_body: CallBody) -> (HeaderValue, VecDeque<Bytes>) {
    let boundary = loop {
        let boundary = format!("{:032x}", rand::random::<u128>());
        let occurs_in = |content: &[u8]| memchr::memmem::find(content, boundary.as_bytes()).is_some();
        if !occurs_in(&call_body.json) && !occurs_in(&call_body.file) {
            break boundary;
        }
    };
    let media_type = call_body.media_type();
    let mut frames = VecDeque::with_capacity(5);
    let head = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"{part}\"\r\n\
         Content-Type: text/plain; charset=utf-8\r\n\r\n"
    );
    frames.extend([head.into(), call_body.json]);
    if !call_body.file.is_empty() {
        let head = format!(
            "\r\n--{boundary}\r\nContent-Disposition: form-data; name=\"fichier\"; filename=\"fichier.{}\"\r\n\
             Content-Type: {}\r\n\r\n",
            media_type.extension(),
            media_type.name()
        );
        frames.extend([head.into(), call_body.file]);
    }
    frames.push_back(format!("\r\n--{boundary}--\r\n").into());
    let content_type = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"));
    (content_type.expect("hex digits are fit for a header"), frames)
}
