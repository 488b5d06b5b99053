//! Which of a tenant's rows at one OPCO belong to one contract.
//!
//! The rows of one job count as one *request*. The contract's own requests are those with its reference or its
//! dossier. The requests that cite them follow, unless they also concern another contract that is kept.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use crate::{
    paperwork::normalize::canonical,
    service::store::{Link, Row, Trace},
};

/// How a caller names a contract.
pub enum ContractName {
    Reference(String),
    NumeroInterne(String),
}

#[derive(Default)]
pub struct Contract<'a> {
    pub traces: Vec<&'a Trace>,
    /// The entries that stay, because another contract shares them.
    pub shared_entries: HashSet<Row>,
    /// The open jobs that an erasure would lose, or leave free to send something again.
    pub open_jobs: Vec<Uuid>,
    /// One of the requests has the contract's dossier, and does not merely cite it.
    pub has_dossier: bool,
    links: HashSet<Link>,
    references: HashSet<String>,
}

struct Request<'a> {
    traces: Vec<&'a Trace>,
    is: Vec<Link>,
    cites: Vec<Link>,
}

impl Request<'_> {
    fn links(&self) -> impl Iterator<Item = &Link> {
        self.is.iter().chain(&self.cites)
    }

    fn references(&self) -> impl Iterator<Item = &String> {
        self.traces.iter().filter_map(|trace| trace.reference.as_ref())
    }

    fn dossier_numbers(&self) -> impl Iterator<Item = &Link> {
        self.is.iter().filter(|link| is_dossier_number(link))
    }
}

fn is_dossier_number(link: &Link) -> bool {
    matches!(link, Link::Dossier(_) | Link::NumeroExterne(_))
}

/// One spelling for each number, the same as the register's.
fn normalized(link: &Link) -> Link {
    match link {
        Link::Dossier(number) => Link::Dossier(number.trim().to_lowercase()),
        Link::Facture(number) => Link::Facture(number.trim().to_lowercase()),
        Link::NumeroExterne(number) => Link::NumeroExterne(canonical(number)),
        Link::DossierIdentity(_) | Link::OtherIdentity(_) | Link::Likeness(_) => link.clone(),
    }
}

fn requests_at<'a>(traces: &'a [Trace], opco: &str) -> Vec<Request<'a>> {
    let (mut by_job, mut read) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for trace in traces {
        match trace.job {
            Some(job) => by_job.entry(job).or_default().push(trace),
            None => read.push(vec![trace]),
        }
    }
    let is_here =
        |traces: &Vec<&Trace>| traces.iter().all(|trace| trace.opco.as_deref().is_none_or(|at| at == opco));
    let request = |traces: Vec<&'a Trace>| {
        // One apprentice's contracts all have one likeness, so it ties nothing together.
        let ties = |links: fn(&'a Trace) -> &'a Vec<Link>| {
            let links = traces.iter().copied().flat_map(links);
            links.filter(|link| !matches!(link, Link::Likeness(_))).map(normalized).collect()
        };
        Request { is: ties(|trace| &trace.is), cites: ties(|trace| &trace.cites), traces }
    };
    by_job.into_values().chain(read).filter(is_here).map(request).collect()
}

impl<'a> Contract<'a> {
    pub fn find(name: &ContractName, traces: &'a [Trace], opco: &str) -> Self {
        let (mut contract, mut rest) = (Self::default(), requests_at(traces, opco));
        match name {
            ContractName::Reference(reference) => contract.references.insert(reference.clone()),
            ContractName::NumeroInterne(number) => {
                contract.links.insert(normalized(&Link::Dossier(number.clone())))
            }
        };
        let own = contract.take_own(&mut rest);
        let others = HashSet::from_iter(rest.iter().flat_map(Request::dossier_numbers).cloned());
        own.iter().for_each(|request| contract.add(request, &others));

        // A reference that another dossier has too names a batch or a class, and not this contract.
        let with_dossiers = rest.iter().filter(|request| request.dossier_numbers().next().is_some());
        let in_use: HashSet<_> = with_dossiers.flat_map(Request::references).collect();
        let references =
            own.iter().flat_map(Request::references).filter(|reference| !in_use.contains(reference));
        contract.references.extend(references.cloned());

        contract.take_dependents(rest, &others);
        contract.note_endangered_jobs(traces, opco);
        contract
    }

    /// Takes the requests with the reference, and every version of their dossiers or of the one that was named.
    fn take_own(&mut self, rest: &mut Vec<Request<'a>>) -> Vec<Request<'a>> {
        let mut own = Vec::new();
        loop {
            let is_own = |request: &mut Request<'_>| {
                request.is.iter().any(|link| self.links.contains(link)) || self.has_reference_of(request)
            };
            let found = Vec::from_iter(rest.extract_if(.., is_own));
            if found.is_empty() {
                return own;
            }
            for link in found.iter().flat_map(|request| &request.is) {
                self.has_dossier |= is_dossier_number(link);
                if is_dossier_number(link) || matches!(link, Link::DossierIdentity(_)) {
                    self.links.insert(link.clone());
                }
            }
            own.extend(found);
        }
    }

    /// Takes the requests that cite the contract, then those that cite these, as a document cites an invoice.
    fn take_dependents(&mut self, mut rest: Vec<Request<'a>>, others: &HashSet<Link>) {
        loop {
            let is_tied = |request: &mut Request<'_>| {
                request.links().any(|link| self.links.contains(link)) || self.has_reference_of(request)
            };
            let found = Vec::from_iter(rest.extract_if(.., is_tied));
            if found.is_empty() {
                return;
            }
            for request in found {
                if !request.links().any(|link| others.contains(link)) {
                    self.add(&request, others);
                    continue;
                }
                for trace in request.traces {
                    match trace.row {
                        Row::Job { id, .. } if trace.is_open => self.open_jobs.push(id),
                        Row::Entry(_) if !trace.is.iter().any(is_dossier_number) => {
                            self.shared_entries.insert(trace.row);
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn has_reference_of(&self, request: &Request<'_>) -> bool {
        request.references().any(|reference| self.references.contains(reference))
    }

    /// Adds a request. If it also bills one of the `others`, the invoice's entry stays, to protect it from a repeat.
    fn add(&mut self, request: &Request<'a>, others: &HashSet<Link>) {
        let is_shared = self.has_dossier && request.cites.iter().any(|link| others.contains(link));
        let is_invoice = |link: &Link| matches!(link, Link::Facture(_));
        for &trace in &request.traces {
            match trace.row {
                Row::Job { id, .. } if trace.is_open => self.open_jobs.push(id),
                Row::Entry(_) if is_shared && trace.is.iter().any(is_invoice) => {
                    self.shared_entries.insert(trace.row);
                }
                _ => self.traces.push(trace),
            }
        }
        if !is_shared {
            self.links.extend(request.is.iter().cloned());
        }
    }

    /// Notes the open jobs that may be this paperwork under another name: one that is like an entry, which would
    /// have stopped it, and one in doubt, whose look-up would miss a record that appeared after its call.
    fn note_endangered_jobs(&mut self, traces: &[Trace], opco: &str) {
        let links: HashSet<_> = self.traces.iter().flat_map(|trace| &trace.is).collect();
        let last_appeared = self.traces.iter().filter_map(|trace| trace.first_read_at).max();
        for trace in traces.iter().filter(|trace| trace.is_open && trace.opco.as_deref() == Some(opco)) {
            let is_alike =
                trace.cites.iter().any(|link| matches!(link, Link::Likeness(_)) && links.contains(link));
            if is_alike || trace.doubted_at.is_some_and(|at| Some(at) <= last_appeared) {
                self.open_jobs.extend(trace.job.map(|(id, _)| id));
            }
        }
    }

    pub fn has(&self, link: &Link) -> bool {
        self.links.contains(&normalized(link))
    }

    pub fn has_reference(&self, reference: &str) -> bool {
        self.references.contains(reference)
    }
}
