//! Why a job failed, in the one form that callers see.

/// One error or warning about one field of the paperwork.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Detail {
    /// Such as `cerfa.employeur.siret` or `lignes[1].montant`; empty when it is about the whole.
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

impl Detail {
    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Failure {
    #[prost(enumeration = "FailureCode", tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Detail>,
}

impl Failure {
    pub fn new(code: FailureCode, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), details: Vec::new() }
    }
}

/// The numbers are stored: never change or reuse one.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    prost::Enumeration,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum FailureCode {
    /// The OPCO refused the paperwork: a 4xx, or a 200 with `status: "error"`.
    OpcoRejected = 0,
    /// The OPCO refused the CFA's key: a 403, or a 401 with a fresh token.
    OpcoForbidden = 1,
    /// The OPCO answered 404.
    OpcoNotFound = 2,
    /// Every attempt met a 429, a 5xx, a timeout or no connection.
    OpcoUnavailable = 3,
    /// The OPCO's reply was not what the call should give.
    OpcoReplyInvalid = 4,
    /// The paperwork may have arrived. It is kept until a person resolves the job.
    OutcomeUnknown = 5,
    /// A number that the step needs never came.
    NotReady = 6,
    /// The worker was lost during every attempt.
    WorkerLost = 7,
    /// The stored job cannot be decrypted, or cannot be turned into a call.
    PayloadUnreadable = 8,
    /// The OPCO holds this contract or invoice already, with other content.
    AlreadySent = 9,
}

impl FailureCode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
