//! Reads of dossiers and invoices. Each takes a slot of the lane, as a write does.

use std::{collections::VecDeque, fmt, time::Duration};

use chrono::{DateTime, Utc};
use http::{Method, StatusCode};
use reqwest::Request;

use super::{
    Bearer, Cursor, Dossier, DossierNumbers, DossierState, InvoiceState, KeyVerdict, Opco, Page, Read,
    TokenError,
    dpop::{self, Challenge},
    error_body,
    fields::{self, Fields},
    mask::Mask,
    rows::Row,
    transport::{self, HttpReply, TransportError},
};
use crate::{
    job::{Failure, FailureCode},
    secret::Secret,
};

/// How many ids go into one call of `/v1/dossiers/liste`.
pub const DOSSIERS_PER_READ: usize = 30;

/// After this many refused reads of some dossiers, with none given, the fault is taken to be the route's.
const MAX_FRUITLESS_READS: usize = 16;

/// Hands out slots. A slot is the right to make one call.
pub trait SlotSource: Sync {
    type Slot: Send;

    /// Waits for a slot. `None` means that none can be had, and the call must not be made.
    fn next(&self) -> impl Future<Output = Option<Self::Slot>> + Send;

    /// A read of dossiers or invoices has succeeded.
    fn note_answer(&self) {}
}

/// On whose behalf a read is made.
pub struct Caller<'a, T> {
    pub api_key: &'a Secret,
    pub slots: &'a T,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("The OPCO does not offer this read.")]
    Unsupported,
    #[error(transparent)]
    Token(#[from] TokenError),
    /// A 401 with a fresh token: either the tenant's key or our own credentials are at fault.
    #[error("{}", .0.message)]
    Unauthorized(Failure),
    /// A redirect, or something other than JSON with a status below 500. It is not the API's word.
    #[error("{}", .0.message)]
    Page(Failure),
    /// Any other 4xx, or a 2xx with `status: "error"`.
    #[error("{}", .0.message)]
    Refused(Failure),
    #[error("The OPCO answered 429.")]
    Throttled { retry_after: Option<Duration> },
    #[error("{}", .0.message)]
    Unavailable(Failure),
    /// The reply is unreadable, or its paging cannot be trusted.
    #[error("{}", .0.message)]
    Invalid(Failure),
}

impl ReadError {
    /// The code of a job that fails for this.
    pub fn failure_code(&self) -> FailureCode {
        match self {
            Self::Unauthorized(failure) | Self::Refused(failure)
                if failure.code() == FailureCode::OpcoForbidden =>
            {
                FailureCode::OpcoForbidden
            }
            Self::Invalid(_) | Self::Page(_) => FailureCode::OpcoReplyInvalid,
            _ => FailureCode::OpcoUnavailable,
        }
    }

    pub fn invalid(fault: impl fmt::Display) -> Self {
        Self::Invalid(Failure::new(
            FailureCode::OpcoReplyInvalid,
            format!("The OPCO's reply is unusable: {fault}."),
        ))
    }

    pub fn unavailable(message: &str) -> Self {
        Self::Unavailable(Failure::new(FailureCode::OpcoUnavailable, message))
    }

    pub(super) fn from_http_reply(reply: &HttpReply, mask: &Mask) -> Self {
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled { retry_after: reply.retry_after() },
            StatusCode::UNAUTHORIZED => Self::Unauthorized(error_body::refusal(reply, mask)),
            StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => Self::Unsupported,
            _ if reply.is_server_trouble() => Self::Unavailable(error_body::refusal(reply, mask)),
            _ if reply.is_page() => Self::Page(error_body::refusal(reply, mask)),
            _ => Self::Refused(error_body::refusal(reply, mask)),
        }
    }
}

impl From<TransportError> for ReadError {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::TooLarge => Self::Invalid(error.failure()),
            TransportError::Timeout(_) | TransportError::Connection(_) => Self::Unavailable(error.failure()),
        }
    }
}

impl Opco {
    pub async fn whole_dossier(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        numero_interne: &str,
    ) -> Result<Dossier, ReadError> {
        let read = if self.offers_read(Read::DossierV2) { Read::DossierV2 } else { Read::DossierV1 };
        let reply = self.read(caller, read, &[("numeroInterne", numero_interne)]).await?;
        let json = match fields::items(&reply).as_deref() {
            Some(&[only]) => only,
            _ => &reply,
        };
        let state = match DossierState::read(json) {
            Some(state) if state.id().eq_ignore_ascii_case(numero_interne) => state,
            // An unchecked reply could put another dossier's numbers on an invoice.
            Some(_) => return Err(ReadError::invalid("it is another dossier than the one asked for")),
            None => {
                let fields = Fields::parse(json).unwrap_or_default();
                let numbers = DossierNumbers::read(&fields);
                if numbers == DossierNumbers::default() && fields.json("cerfa").is_none() {
                    return Err(ReadError::invalid("it is not a dossier"));
                }
                DossierState { numero_interne: numero_interne.to_owned(), numbers }
            }
        };
        Ok(Dossier { state, json: json.to_owned() })
    }

    /// The dossiers that the OPCO gives for these ids, which may be fewer. Usually one read for each
    /// [`DOSSIERS_PER_READ`] of them.
    pub async fn dossiers(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        numeros_internes: &[String],
    ) -> Result<Vec<Dossier>, ReadError> {
        let mut dossiers = Vec::new();
        for ids in numeros_internes.chunks(DOSSIERS_PER_READ) {
            dossiers.extend(self.readable_dossiers(caller, ids).await?);
        }
        Ok(dossiers)
    }

    /// One dossier that the OPCO refuses, or writes unreadably, spoils the reply for all. So such a read is
    /// repeated in halves, until that dossier stands alone and can be left out.
    async fn readable_dossiers(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        ids: &[String],
    ) -> Result<Vec<Dossier>, ReadError> {
        let (mut dossiers, mut parts, mut faults) = (Vec::new(), VecDeque::from([ids]), 0);
        while let Some(part) = parts.pop_front() {
            let error = match self.dossiers_together(caller, part).await {
                Ok(given) => {
                    dossiers.extend(given);
                    continue;
                }
                Err(error @ (ReadError::Refused(_) | ReadError::Invalid(_))) => error,
                Err(error) => return Err(error),
            };
            faults += 1;
            // A 403 is also what a refused key gets.
            if faults == 1 && error.failure_code() == FailureCode::OpcoForbidden {
                match self.try_key(caller).await {
                    Ok(KeyVerdict::Accepted) => {}
                    Ok(KeyVerdict::Refused(_)) | Err(ReadError::Unsupported) => return Err(error),
                    Err(other) => return Err(other),
                }
            }
            if part.len() > 1 {
                parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
            }
            let is_all_unreadable = parts.is_empty() && matches!(error, ReadError::Invalid(_));
            if dossiers.is_empty() && (faults == MAX_FRUITLESS_READS || is_all_unreadable) {
                return Err(error);
            }
        }
        Ok(dossiers)
    }

    /// As [`Self::dossiers`], for one read's worth of ids, but a refusal of any of them is an error.
    pub async fn dossiers_together(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        numeros_internes: &[String],
    ) -> Result<Vec<Dossier>, ReadError> {
        let (mut dossiers, mut missing) = (Vec::new(), numeros_internes.to_vec());
        // An OPCO may give fewer at a time than we ask for: ask again for as long as that helps.
        loop {
            let json =
                self.read(caller, Read::DossierList, &[("numerosInternes", &missing.join(","))]).await?;
            let (given, asked) = (Page::<Dossier>::whole(&json)?.rows, missing.len());
            missing.retain(|id| !given.iter().any(|dossier| dossier.id().eq_ignore_ascii_case(id)));
            dossiers.extend(given);
            if missing.is_empty() || missing.len() == asked {
                return Ok(dossiers);
            }
        }
    }

    /// One page of the tenant's dossier states. `modified_since` is rounded down to its day, and must stay
    /// the same from page to page. A V1 OPCO has no such filter, and gives everything in one page.
    pub async fn dossier_states(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        modified_since: Option<DateTime<Utc>>,
        cursor: &Cursor,
    ) -> Result<Page<DossierState>, ReadError> {
        if !self.offers_read(Read::DossierStatesV2) {
            return Page::whole(&self.read(caller, Read::DossierStatesV1, &[]).await?);
        }
        let (page, day) = (cursor.numero_page(), modified_since.map(|since| since.date_naive().to_string()));
        let mut query = vec![("numeroPage", page.as_str())];
        query.extend(day.as_deref().map(|day| ("dateModification", day)));
        Page::at(cursor, &self.read(caller, Read::DossierStatesV2, &query).await?)
    }

    /// One page of the tenant's invoice states.
    pub async fn invoice_states(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        cursor: &Cursor,
    ) -> Result<Page<InvoiceState>, ReadError> {
        Page::at(
            cursor,
            &self.read(caller, Read::InvoiceStates, &[("numeroPage", &cursor.numero_page())]).await?,
        )
    }

    /// The invoices that bill one dossier, from all their pages. An OPCO that ignores the filter gives the same.
    pub async fn invoices_of(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        numero_interne: &str,
    ) -> Result<Vec<InvoiceState>, ReadError> {
        let (mut invoices, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let query = [("numeroPage", &*cursor.numero_page()), ("numeroInterneDossier", numero_interne)];
            let page =
                Page::<InvoiceState>::at(&cursor, &self.read(caller, Read::InvoiceStates, &query).await?)?;
            invoices.extend(page.rows.into_iter().filter(|invoice| invoice.may_bill(numero_interne)));
            next = page.next;
        }
        Ok(invoices)
    }

    /// The body of a successful read.
    async fn read(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        read: Read,
        query: &[(&str, &str)],
    ) -> Result<String, ReadError> {
        let (bearer, reply) = self.get(caller, read, query).await?;
        let (reply, mask) = (reply?, self.mask(&bearer, caller.api_key));
        let is_error =
            Fields::parse(&reply.text).map_or_else(|| reply.is_page(), |fields| fields.says_error());
        if reply.status.is_success() && !is_error {
            caller.slots.note_answer();
            // The tenant's key is not masked: one that resembled a name or a SIRET would spoil a look-up.
            let ours = Mask::new([bearer.expose(), self.settings.client_secret.expose(), ""]);
            return Ok(ours.json(&reply.text).into_owned());
        }
        Err(ReadError::from_http_reply(&reply, &mask))
    }

    /// Makes a GET, and repeats it once with a new token after a 401. Also returns the token, for masking.
    pub(super) async fn get(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        read: Read,
        query: &[(&str, &str)],
    ) -> Result<(Bearer, Result<HttpReply, TransportError>), ReadError> {
        let (bearer, reply) = self.get_once(caller, read, query).await?;
        if !reply.as_ref().is_ok_and(|reply| reply.status == StatusCode::UNAUTHORIZED) {
            return Ok((bearer, reply));
        }
        self.renew(&bearer).await?;
        self.get_once(caller, read, query).await
    }

    pub(super) async fn get_once(
        &self,
        caller: &Caller<'_, impl SlotSource>,
        read: Read,
        query: &[(&str, &str)],
    ) -> Result<(Bearer, Result<HttpReply, TransportError>), ReadError> {
        if !self.offers_read(read) {
            return Err(ReadError::Unsupported);
        }
        let mut url = self.settings.url(read.path());
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let slot = caller.slots.next().await;
        let _slot =
            slot.ok_or_else(|| ReadError::unavailable("The read was stopped before its turn came."))?;
        let bearer = self.bearer().await?;
        for _ in 0..dpop::MAX_TRIES {
            let mut request = Request::new(Method::GET, url.clone());
            *request.headers_mut() = self.call_headers(caller.api_key).map_err(ReadError::Refused)?;
            let scheme = bearer.authorize(&mut request)?;
            // Boxed, to keep reads from enlarging the future of every job that might make one.
            let reply = Box::pin(transport::exchange(&self.client, request, self.settings.timeout)).await;
            match reply.as_ref().map_or(Ok(()), |reply| bearer.review(scheme, reply)) {
                Ok(()) => return Ok((bearer, reply)),
                Err(Challenge::Repeat) => {}
                Err(challenge) => return Err(TokenError::from(challenge).into()),
            }
        }
        Err(TokenError::from(Challenge::Repeat).into())
    }
}
