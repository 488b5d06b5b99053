//! Reads of dossiers and invoices. Each takes a turn, as a write does.

use std::{fmt, time::Duration};

use chrono::{DateTime, Utc};
use http::{Method, StatusCode};
use reqwest::Request;
use uuid::Uuid;

use super::{
    Bearer, Cursor, Dossier, DossierNumbers, DossierState, InvoiceState, Opco, Page, Read, TokenError,
    complaint,
    fields::Fields,
    mask::Mask,
    rows::Row,
    transport::{self, Answer, Silence},
};
use crate::{
    job::{Failure, FailureCode},
    secret::Secret,
};

/// How many ids go into one call of `/v1/dossiers/liste`.
pub const DOSSIERS_PER_READ: usize = 30;

/// Hands out the right to make one call: a slot and a rate permit.
pub trait Turns: Sync {
    type Turn: Send;

    /// `None` means stop.
    fn next(&self) -> impl Future<Output = Option<Self::Turn>> + Send;
}

/// On whose behalf a read is made.
pub struct Caller<'a, T> {
    pub tenant: Uuid,
    pub api_key: &'a Secret,
    pub turns: &'a T,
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
    /// A 3xx, any other 4xx, or a 2xx with `status: "error"`.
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
    pub(super) fn invalid(fault: impl fmt::Display) -> Self {
        Self::Invalid(Failure::new(
            FailureCode::OpcoReplyInvalid,
            format!("The OPCO's reply is unusable: {fault}."),
        ))
    }

    pub(super) fn unavailable(message: &str) -> Self {
        Self::Unavailable(Failure::new(FailureCode::OpcoUnavailable, message))
    }

    pub(super) fn from_answer(answer: &Answer, mask: &Mask) -> Self {
        match answer.status {
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled { retry_after: answer.retry_after() },
            StatusCode::UNAUTHORIZED => Self::Unauthorized(complaint::refusal(answer, mask)),
            status if status.is_server_error() => Self::Unavailable(complaint::refusal(answer, mask)),
            _ => Self::Refused(complaint::refusal(answer, mask)),
        }
    }
}

impl From<Silence> for ReadError {
    fn from(silence: Silence) -> Self {
        match silence {
            Silence::TooLarge => Self::Invalid(silence.failure()),
            Silence::Timeout(_) | Silence::Connection(_) => Self::Unavailable(silence.failure()),
        }
    }
}

impl Opco {
    pub async fn dossier(
        &self,
        caller: &Caller<'_, impl Turns>,
        numero_interne: &str,
    ) -> Result<DossierNumbers, ReadError> {
        let read = if self.offers_read(Read::DossierV2) { Read::DossierV2 } else { Read::DossierV1 };
        let json = self.read(caller, read, &[("numeroInterne", numero_interne)]).await?;
        let fields = Fields::parse(&json).ok_or_else(|| ReadError::invalid("it is not a dossier"))?;
        // Another dossier's numbers would end up on an invoice.
        if DossierState::read(&json).is_some_and(|state| !state.id().eq_ignore_ascii_case(numero_interne)) {
            return Err(ReadError::invalid("it is another dossier than the one asked for"));
        }
        Ok(DossierNumbers::read(&fields))
    }

    /// The dossiers that the OPCO gives for these ids, which may be fewer. Usually one read for each
    /// [`DOSSIERS_PER_READ`] of them.
    pub async fn dossiers(
        &self,
        caller: &Caller<'_, impl Turns>,
        numeros_internes: &[String],
    ) -> Result<Vec<Dossier>, ReadError> {
        let mut dossiers = Vec::new();
        for ids in numeros_internes.chunks(DOSSIERS_PER_READ) {
            let mut missing = ids.to_vec();
            // An OPCO may give fewer at a time than we ask for: ask again for as long as that helps.
            loop {
                let json =
                    self.read(caller, Read::DossierList, &[("numerosInternes", &missing.join(","))]).await?;
                let (given, asked) = (Page::<Dossier>::whole(&json)?.rows, missing.len());
                missing.retain(|id| !given.iter().any(|dossier| dossier.state.id().eq_ignore_ascii_case(id)));
                dossiers.extend(given);
                if missing.is_empty() || missing.len() == asked {
                    break;
                }
            }
        }
        Ok(dossiers)
    }

    /// One page of the tenant's dossier states. `modified_since` is rounded down to its day, and must stay
    /// the same from page to page. A V1 OPCO has no such filter, and gives everything in one page.
    pub async fn dossier_states(
        &self,
        caller: &Caller<'_, impl Turns>,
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
        caller: &Caller<'_, impl Turns>,
        cursor: &Cursor,
    ) -> Result<Page<InvoiceState>, ReadError> {
        Page::at(
            cursor,
            &self.read(caller, Read::InvoiceStates, &[("numeroPage", &cursor.numero_page())]).await?,
        )
    }

    /// The body of a successful read.
    async fn read(
        &self,
        caller: &Caller<'_, impl Turns>,
        read: Read,
        query: &[(&str, &str)],
    ) -> Result<String, ReadError> {
        let (bearer, answer) = self.get(caller, read, query).await?;
        let (answer, mask) = (answer?, self.mask(&bearer, caller.api_key));
        if answer.status.is_success()
            && !Fields::parse(&answer.text).is_some_and(|fields| fields.says_error())
        {
            // Not the tenant's own key: one that resembled a name or a SIRET would spoil a look-up.
            let ours = Mask::new([bearer.expose(), self.settings.client_secret.expose(), ""]);
            return Ok(ours.json(&answer.text).into_owned());
        }
        Err(ReadError::from_answer(&answer, &mask))
    }

    /// Makes a GET, and once more with a new token after a 401. Gives the token used, to be masked.
    pub(super) async fn get(
        &self,
        caller: &Caller<'_, impl Turns>,
        read: Read,
        query: &[(&str, &str)],
    ) -> Result<(Bearer, Result<Answer, Silence>), ReadError> {
        if !self.offers_read(read) {
            return Err(ReadError::Unsupported);
        }
        let mut url = self.settings.url(read.path());
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut may_renew = true;
        loop {
            let turn = caller.turns.next().await;
            let turn =
                turn.ok_or_else(|| ReadError::unavailable("The read was stopped before its turn came."))?;
            let bearer = self.bearer().await?;
            let mut request = Request::new(Method::GET, url.clone());
            *request.headers_mut() =
                self.call_headers(&bearer, caller.api_key).map_err(ReadError::Refused)?;
            // Boxed, to keep reads from swelling the future of every job that might make one.
            let answer = Box::pin(transport::exchange(&self.client, request, self.settings.timeout)).await;
            drop(turn);
            let unauthorized = answer.as_ref().is_ok_and(|answer| answer.status == StatusCode::UNAUTHORIZED);
            if !(unauthorized && may_renew) {
                return Ok((bearer, answer));
            }
            may_renew = false;
            self.renew(&bearer).await?;
        }
    }
}
