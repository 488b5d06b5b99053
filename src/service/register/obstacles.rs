//! Which of the entries like a step's paperwork stand in its way, going by what the OPCO shows now.

use std::collections::HashSet;

use uuid::Uuid;

use super::{ReadStop, Reader};
use crate::{
    job::{CallBody, FailureCode, Job, List, Original},
    opco::{Dossier, ReadError, Row},
    paperwork::{InvoiceSummary, Match, SentDossier, Standing},
    service::store::{Claim, Entry, request_key},
};

/// How many dossiers of other tenants are asked for at most, so that they cannot slow this one down.
const MAX_READS_OF_OTHER_TENANTS: usize = 3;

/// Live paperwork at the OPCO that has the step's identity.
pub struct Obstacle {
    pub has_same_content: bool,
    pub number: Option<String>,
    pub original: Original,
}

/// A step's paperwork, as entries are compared with it.
pub struct Check<'a> {
    job: &'a Job,
    json: &'a str,
    content: &'a [u8],
    request_key: String,
    /// The tenants that were merged with the job's.
    merged: Vec<Uuid>,
}

/// Whether the OPCO has said that it has no such record or route. Any other refusal leaves that open.
fn shows_nothing(error: &ReadError) -> bool {
    matches!(error, ReadError::Unsupported)
        || matches!(error, ReadError::Refused(failure) if failure.code() == FailureCode::OpcoNotFound)
}

impl<'a> Check<'a> {
    /// `body` is the prepared body of the job's present step.
    pub fn new(job: &'a Job, body: &'a CallBody, merged: Vec<Uuid>) -> Self {
        let json = str::from_utf8(&body.json).unwrap_or_default();
        let content = body.keys.as_ref().map_or(&[][..], |keys| &keys.content);
        Self { job, json, content, request_key: request_key(job, job.step()), merged }
    }

    pub fn is_own(&self, entry: &Entry) -> bool {
        entry.tenant == self.job.tenant() || self.merged.contains(&entry.tenant)
    }

    fn is_same_cfa(&self, entry: &Entry) -> bool {
        self.is_own(entry) || self.job.is_same_cfa(entry.tenant)
    }

    /// The deliveries that count with no read, where the OPCO cannot say what it has refused.
    pub fn without_reading(&self, entries: &[Entry]) -> Vec<Obstacle> {
        let counts = |entry: &&Entry| self.is_same_cfa(entry) && entry.standing() != Standing::Void;
        let counted = entries.iter().filter(counts);
        counted.filter_map(|entry| Some(self.obstacle(entry, self.delivered_as(entry)?))).collect()
    }

    /// A listing may add to `entries`.
    pub async fn by_reading(
        &self,
        reader: &Reader<'_>,
        claim: &Claim,
        entries: &mut Vec<Entry>,
    ) -> Result<Vec<Obstacle>, ReadStop> {
        match reader.list {
            List::Dossiers => self.dossiers(reader, entries).await,
            List::Factures => self.invoices(reader, claim, entries).await,
        }
    }

    /// Whether a job delivered the entry with our identity, and if so, whether with our content.
    fn delivered_as(&self, entry: &Entry) -> Option<bool> {
        let content = &entry.receipt.as_ref()?.content[..];
        let is_same = content == self.content || content == self.request_key.as_bytes();
        (is_same || entry.has_identity).then_some(is_same)
    }

    fn obstacle(&self, entry: &Entry, has_same_content: bool) -> Obstacle {
        let (receipt, read) = (entry.receipt.as_ref(), entry.record.as_ref().map(|record| &record.numbers));
        let original = Original {
            numbers: receipt.map(|receipt| &receipt.numbers).or(read).cloned().unwrap_or_default(),
            job: receipt.and_then(|receipt| receipt.job_id()),
            other_tenant: (!self.is_own(entry)).then_some(entry.tenant),
        };
        Obstacle { has_same_content, number: entry.number().map(str::to_owned), original }
    }

    async fn dossiers(&self, reader: &Reader<'_>, entries: &[Entry]) -> Result<Vec<Obstacle>, ReadStop> {
        let (delivered, alike): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| self.delivered_as(entry).is_some());
        let (own, others): (Vec<&Entry>, Vec<_>) = delivered.iter().partition(|entry| self.is_own(entry));
        let (sent, mut obstacles, mut judged) = (SentDossier::read(self.json), Vec::new(), HashSet::new());
        for entry in own.into_iter().chain(others.into_iter().take(MAX_READS_OF_OTHER_TENANTS)) {
            let standing = if self.is_own(entry) {
                Some(self.fresh_standing(reader, entry).await?)
            } else {
                standing_as_shown(reader, entry, &sent).await?
            };
            let Some(standing) = standing else { continue };
            judged.extend(entry.number().map(str::to_lowercase));
            if standing != Standing::Void {
                obstacles.push(self.obstacle(entry, self.delivered_as(entry) == Some(true)));
            }
        }
        if obstacles.iter().any(|obstacle| obstacle.has_same_content) || !reader.opco.can_list(List::Dossiers)
        {
            return Ok(obstacles);
        }

        let is_unjudged =
            |entry: &&Entry| entry.number().is_some_and(|number| !judged.contains(&number.to_lowercase()));
        let alike = Vec::from_iter(alike.into_iter().filter(is_unjudged));
        let given = reader.dossiers(&alike, None).await?;
        for entry in alike {
            let dossier = with_number_of(entry, &given);
            let etat = dossier.and_then(|dossier| dossier.state.numbers.etat.as_deref());
            let standing = etat.map_or(entry.standing(), |etat| Standing::of(Some(etat)));
            let has_same_content = match dossier.map(|dossier| sent.compare(&dossier.json)) {
                _ if standing == Standing::Void => continue,
                None if standing == Standing::Paid => continue,
                None => return Err(ReadError::invalid("it leaves out a dossier that was asked for").into()),
                Some(Match::No) => continue,
                Some(Match::Differs) if sent.is_amendment() => continue,
                Some(found) => found == Match::Same,
            };
            obstacles.push(self.obstacle(entry, has_same_content));
        }
        Ok(obstacles)
    }

    /// What the OPCO has made of a dossier that this tenant delivered.
    async fn fresh_standing(&self, reader: &Reader<'_>, entry: &Entry) -> Result<Standing, ReadStop> {
        let Some(number) = entry.number().filter(|_| !entry.is_known_since(self.job.step_since())) else {
            return Ok(entry.standing());
        };
        let etat = match reader.dossier(number).await {
            // A new dossier may take a while to show in reads.
            Err(ReadStop::Opco(error)) if shows_nothing(&error) => None,
            read => read?.state.numbers.etat,
        };
        Ok(etat.map_or(entry.standing(), |etat| Standing::of(Some(&etat))))
    }

    /// No OPCO gives one invoice by itself, so a fresh state takes a listing.
    async fn invoices(
        &self,
        reader: &Reader<'_>,
        claim: &Claim,
        entries: &mut Vec<Entry>,
    ) -> Result<Vec<Obstacle>, ReadStop> {
        let (job, store, sent) = (self.job, &reader.relay.store, InvoiceSummary::of_request(self.json));
        let is_settled =
            |entry: &Entry| entry.standing() == Standing::Paid || entry.is_known_since(job.step_since());
        if !reader.opco.can_list(List::Factures) {
            return Ok(self.without_reading(entries));
        }
        if !entries.iter().all(|entry| self.is_own(entry) && is_settled(entry)) {
            match reader.listing(job.step_since(), None).await {
                Err(ReadStop::Opco(error)) if shows_nothing(&error) => {}
                listed => _ = listed?,
            }
            *entries = store.entries_like(claim).await?;
        }
        let mut obstacles = Vec::new();
        for entry in entries.iter() {
            let in_own_list =
                match entry.number().filter(|_| entry.record.is_none() || entry.tenant != job.tenant()) {
                    Some(number) => store.entry(reader.tenant_list(), number).await?,
                    None => None,
                };
            let row = in_own_list.as_ref().or(Some(entry).filter(|entry| self.is_own(entry)));
            let found = row
                .and_then(|row| Some(sent.compare(row.record.as_ref()?.invoice.as_ref()?, row.standing())));
            let has_same_content = match (self.delivered_as(entry), found) {
                // Another tenant's counts only if this tenant's own list shows this invoice under its number.
                (_, None | Some(Match::No)) if !self.is_same_cfa(entry) => continue,
                _ if row.unwrap_or(entry).standing() == Standing::Void => continue,
                (Some(has_same_content), _) => has_same_content,
                (None, None | Some(Match::No)) => continue,
                (None, _) if sent.was_issued_long_after(entry.held_since) => continue,
                (None, Some(found)) => found == Match::Same,
            };
            obstacles.push(self.obstacle(entry, has_same_content));
        }
        // A delivery says more than a row of the list: it names its job, and its content is compared exactly.
        let delivered = obstacles.iter().filter(|obstacle| obstacle.original.job.is_some());
        let delivered = Vec::from_iter(delivered.filter_map(|obstacle| obstacle.number.clone()));
        obstacles.retain(|one| {
            one.original.job.is_some()
                || !one.number.as_ref().is_some_and(|number| delivered.contains(number))
        });
        Ok(obstacles)
    }
}

/// The standing of another tenant's dossier, if the OPCO shows this job's key our contract under its number.
/// The number alone shows nothing, since the other tenant may have typed it when it resolved a job.
async fn standing_as_shown(
    reader: &Reader<'_>,
    entry: &Entry,
    sent: &SentDossier,
) -> Result<Option<Standing>, ReadStop> {
    let Some(number) = entry.number() else { return Ok(None) };
    let given = match reader.opco.dossiers_together(&reader.caller, &[number.to_owned()]).await {
        Err(ReadError::Refused(_) | ReadError::Unsupported) => return Ok(None),
        read => read?,
    };
    let ours = with_number_of(entry, &given).filter(|dossier| sent.compare(&dossier.json) != Match::No);
    Ok(ours.map(|dossier| Standing::of(dossier.state.numbers.etat.as_deref())))
}

fn with_number_of<'d>(entry: &Entry, dossiers: &'d [Dossier]) -> Option<&'d Dossier> {
    dossiers
        .iter()
        .find(|dossier| entry.number().is_some_and(|number| number.eq_ignore_ascii_case(dossier.id())))
}
