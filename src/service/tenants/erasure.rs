//! Erasing one contract.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use uuid::Uuid;

use super::{
    Erased, Tenant, Tenants,
    contract::{Contract, ContractName},
};
use crate::{
    job::{Detail, Time},
    refusal::{Code, Refusal},
    service::store::Link,
};

const MAX_JOBS_NAMED: usize = 20;

pub struct Erasure {
    pub erased: Erased,
    /// The register's entries that stay, because they also concern another contract.
    pub shared_entries: usize,
}

/// What an event says of the paperwork that it is about.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    opco_id: String,
    data: EventData,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventData {
    job_id: Option<Uuid>,
    /// In a `job.*` event. It tells the job from another that had its idempotency key, and so its id.
    created_at: Option<Time>,
    reference: Option<String>,
    numero_interne: Option<String>,
    numero_interne_facture: Option<String>,
}

impl Tenants {
    /// Removes what is kept of a contract, at one OPCO or, if `opco_id` is empty, at all.
    pub async fn erase_contract(
        &self,
        tenant: &Tenant,
        name: ContractName,
        opco_id: &str,
    ) -> Result<Erasure, Refusal> {
        let name = trimmed(name)?;
        let (relay, store) = (&*self.relay, &self.relay.store);
        let configured = Vec::from_iter(relay.opcos.keys().map(String::as_str));
        let only = if opco_id.is_empty() { None } else { Some(relay.opco(opco_id)?.0.id()) };
        let ids = [vec![tenant.id()], store.cached_settings().merged_with(tenant.id())].concat();

        let scan = self.scans.lock().await;
        let traces = store.traces(&ids, &configured).await?;
        let known = configured.iter().copied().chain(traces.iter().filter_map(|trace| trace.opco.as_deref()));
        let opcos = BTreeSet::from_iter(known.filter(|&opco| only.is_none_or(|only| only == opco)));
        let mut found =
            Vec::from_iter(opcos.into_iter().map(|opco| (opco, Contract::find(&name, &traces, opco))));
        if let ContractName::NumeroInterne(_) = name {
            keep_issuer(&mut found)?;
        }
        let contracts = || found.iter().map(|(_, contract)| contract);
        refuse_open_jobs(contracts().flat_map(|contract| &contract.open_jobs).collect())?;

        let traces = Vec::from_iter(contracts().flat_map(|contract| &contract.traces).copied());
        // An event gives times to the millisecond.
        let jobs: HashSet<_> =
            traces.iter().filter_map(|trace| trace.job).map(|(id, micros)| (id, micros / 1_000)).collect();
        let is_about_it = |Event { opco_id, data }| {
            let Some((_, contract)) = found.iter().find(|(opco, _)| *opco == opco_id) else { return false };
            data.job_id
                .zip(data.created_at)
                .is_some_and(|(id, at)| jobs.contains(&(id, at.timestamp_millis())))
                || data.reference.is_some_and(|reference| contract.has_reference(&reference))
                || data.numero_interne.is_some_and(|number| contract.has(&Link::Dossier(number)))
                || data.numero_interne_facture.is_some_and(|number| contract.has(&Link::Facture(number)))
        };
        let events = store.find_events(&ids, is_about_it).await?;

        let named = match &name {
            ContractName::NumeroInterne(number) => Some(Link::Dossier(number.clone())),
            ContractName::Reference(_) => None,
        };
        let links = Vec::from_iter(traces.iter().flat_map(|trace| &trace.is).chain(&named));
        let opcos = Vec::from_iter(found.iter().map(|&(opco, _)| opco));
        let changed = || Refusal::new(Code::Conflict, "A job of this contract has just changed. Try again.");
        let (erased, version) =
            store.erase(&ids, &opcos, &traces, &links, &events).await?.ok_or_else(changed)?;
        drop(scan);
        relay.publish_settings(version).await?;
        tracing::info!(tenant = %tenant.id().simple(), erased.jobs, erased.entries, "a contract was erased");
        let shared: HashSet<_> = contracts().flat_map(|contract| &contract.shared_entries).collect();
        Ok(Erasure { erased, shared_entries: shared.len() })
    }
}

fn trimmed(mut name: ContractName) -> Result<ContractName, Refusal> {
    let (path, text) = match &mut name {
        ContractName::Reference(text) => ("reference", text),
        ContractName::NumeroInterne(text) => ("numeroInterne", text),
    };
    *text = text.trim().to_owned();
    if text.is_empty() { Err(Refusal::invalid(path, "is empty")) } else { Ok(name) }
}

/// A number means something only at the OPCO that gave it. If none is known to have, all are kept.
fn keep_issuer(found: &mut Vec<(&str, Contract<'_>)>) -> Result<(), Refusal> {
    if found.iter().any(|(_, contract)| contract.has_dossier) {
        found.retain(|(_, contract)| contract.has_dossier);
        if found.len() > 1 {
            let opcos = Vec::from_iter(found.iter().map(|&(opco, _)| opco)).join(", ");
            let fault =
                Refusal::invalid("opcoId", format!("is required, since each of {opcos} has this number"));
            return Err(Refusal { code: Code::Conflict, ..fault });
        }
    }
    Ok(())
}

fn refuse_open_jobs(jobs: BTreeSet<&Uuid>) -> Result<(), Refusal> {
    if jobs.is_empty() {
        return Ok(());
    }
    let message = format!(
        "Nothing was erased, since open jobs ({}) are about this contract, or may be. Their paperwork would be lost, \
         or could be sent twice. Let them end, or cancel or resolve them, then try again.",
        jobs.len()
    );
    let details = jobs.iter().take(MAX_JOBS_NAMED).map(|id| Detail::new("jobId", id.to_string())).collect();
    Err(Refusal { details, ..Refusal::new(Code::Conflict, message) })
}
