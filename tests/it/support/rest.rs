//! HTTP replies and server-sent events, read for assertions.

use std::collections::BTreeSet;

use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;

use super::in_time;

pub fn http() -> Client {
    // Loading the machine's root certificates would take longer than most tests.
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string when the body is not JSON.
    pub body: Value,
}

impl Reply {
    /// Asserts the status, and returns the body.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Asserts a 202, and returns the job's id.
    #[track_caller]
    pub fn accepted(self) -> String {
        self.expect(202)["jobId"].as_str().unwrap().to_owned()
    }

    /// Asserts a refusal, and returns its `error`.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Value {
        let error = self.expect(status)["error"].take();
        assert_eq!(error["code"], code, "{error}");
        error
    }
}

/// Ways to send a request.
pub trait Sending {
    fn reply(self) -> impl Future<Output = Reply> + Send;
    fn events(self) -> impl Future<Output = Events> + Send;
}

impl Sending for RequestBuilder {
    async fn reply(self) -> Reply {
        let response = in_time("a reply", self.send()).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = in_time("a reply's body", response.text()).await.unwrap();
        Reply { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
    }

    async fn events(self) -> Events {
        let response = in_time("a stream to open", self.send()).await.unwrap().error_for_status().unwrap();
        assert!(response.headers()["content-type"].as_bytes().starts_with(b"text/event-stream"));
        Events { response, unread: Vec::new() }
    }
}

pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

#[derive(Debug)]
pub struct Event {
    pub name: Option<String>,
    pub id: Option<String>,
    pub data: Value,
}

impl Events {
    /// `None` once the server has closed the stream. Keep-alives are skipped.
    pub async fn next(&mut self) -> Option<Event> {
        in_time("an event", self.read()).await
    }

    pub async fn rest(mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }

    async fn read(&mut self) -> Option<Event> {
        loop {
            let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") else {
                self.unread.extend(self.response.chunk().await.unwrap()?);
                continue;
            };
            let block = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field =
                |name| block.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
            if let Some(data) = field("data:") {
                let data = serde_json::from_str(&data).unwrap();
                return Some(Event { name: field("event:"), id: field("id:"), data });
            }
        }
    }
}

/// The paths in a list of `{path, message}`.
#[track_caller]
pub fn paths_in(details: &Value) -> BTreeSet<&str> {
    details.as_array().unwrap().iter().map(|detail| detail["path"].as_str().unwrap()).collect()
}
