//! A dry run's answer: the calls that would be made, and what the OPCO is likely to refuse.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::Jobs;
use crate::{
    job::{CallBody, Detail, Job},
    paperwork::{self, BilledLine, DossierFacts, Echeance, Numbers, Standing},
    proto,
    refusal::{Code, Refusal},
    service::{Opcos, Submitted, Tenant},
};

/// One facture may bill any number of dossiers, and each costs a read.
const MAX_DOSSIERS: usize = 20;
/// For all the reads together.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct DryRun {
    pub job: Job,
    /// Each with the index of its step.
    pub bodies: Vec<(usize, CallBody)>,
    pub warnings: Vec<Detail>,
    pub billed: Vec<BilledLine>,
}

impl Jobs {
    pub(super) async fn finish_dry_run(&self, tenant: &Tenant, run: DryRun) -> Submitted {
        let DryRun { mut job, bodies, mut warnings, billed } = run;
        let (opco, deadline) = (job.opco().clone(), Instant::now() + READ_TIMEOUT);
        let read = async |number: &str, name: &str, field: fn(&proto::Dossier) -> &str| {
            let dossier = self.read_dossier(tenant, &opco, number, deadline).await?;
            match field(&dossier) {
                own if own.is_empty() || own.eq_ignore_ascii_case(number) => Ok(dossier),
                own => Err(Refusal::new(
                    Code::NotFound,
                    format!("It is another number of the dossier whose {name} is {own}."),
                )),
            }
        };
        let today = job.created_at().date_naive();
        let mut by_dossier = BTreeMap::<_, Vec<_>>::new();
        for line in &billed {
            by_dossier.entry(line.numero_dossier.clone()).or_default().push(line);
        }

        // A dossier that the composite has yet to send has no schedule to hold its lines against.
        let mut own_lines = by_dossier.remove(&None).unwrap_or_default();
        let mut facts = DossierFacts::of(&job);
        if let Some(number) = facts.numero_interne.clone() {
            let path =
                if job.starts_from_existing_dossier() { "dossier.numeroInterne" } else { "numeroInterne" };
            let dossier = read(&number, "numeroInterne", |dossier| &dossier.numero_interne).await;
            if let Ok(dossier) = &dossier {
                own_lines.extend(by_dossier.remove(&dossier.numero_externe).unwrap_or_default());
                facts.update(
                    dossier.numero_externe.clone(),
                    dossier.numero_deca.clone(),
                    dossier.etat.clone(),
                );
                facts.learn_schedule(dossier.json());
                job.note_dossier(facts.to_json());
            }
            warnings.extend(warnings_on(&dossier, path, &own_lines, today));
        }
        for (index, (number, lines)) in by_dossier.into_iter().enumerate() {
            let path = format!("{}.numeroDossier", lines[0].path);
            if index == MAX_DOSSIERS {
                let message =
                    format!("was not checked, like others: a dry run reads {MAX_DOSSIERS} dossiers at most");
                warnings.push(Detail::new(path, message));
                break;
            }
            let dossier =
                read(&number.unwrap_or_default(), "numeroExterne", proto::Dossier::numero_externe).await;
            warnings.extend(warnings_on(&dossier, &path, &lines, today));
        }
        Submitted::Valid(warnings, planned_calls(&job, &bodies))
    }

    /// The read has a task of its own, which outlives the deadline. Were it dropped in the middle of a listing,
    /// it would leave the tenant's list locked.
    async fn read_dossier(
        &self,
        tenant: &Tenant,
        opco: &str,
        number: &str,
        deadline: Instant,
    ) -> Result<proto::Dossier, Refusal> {
        let too_late = || Refusal::unavailable("The OPCO did not answer in time.");
        if Instant::now() >= deadline {
            return Err(too_late());
        }
        let (opcos, tenant) = (Opcos::new(self.relay.clone()), tenant.clone());
        let (opco, number) = (opco.to_owned(), number.to_owned());
        let reading =
            self.relay.tasks.spawn(async move { opcos.dossier(&tenant, &opco, &number, false).await });
        timeout_at(deadline, reading).await.map_err(|_| too_late())?.map_err(|_| Refusal::internal())?
    }
}

/// `path` is where the request names the dossier.
fn warnings_on(
    dossier: &Result<proto::Dossier, Refusal>,
    path: &str,
    lines: &[&BilledLine],
    today: chrono::NaiveDate,
) -> Vec<Detail> {
    let message = match dossier {
        Ok(dossier) if Standing::of(dossier.etat.as_deref()) == Standing::Void => {
            format!("names a dossier that is {}", dossier.etat())
        }
        Ok(dossier) => {
            return paperwork::schedule_warnings(
                lines,
                dossier.etat.as_deref(),
                &Echeance::all_of(dossier.json()),
                today,
            );
        }
        Err(refusal) if refusal.code == Code::NotSupported => return Vec::new(),
        Err(refusal) if refusal.code == Code::NotFound => format!("names no dossier. {refusal}"),
        Err(refusal) => format!("could not be checked at the OPCO. {refusal}"),
    };
    vec![Detail::new(path, message)]
}

/// The calls that the new `job` would make. Each body comes with the index of its step.
fn planned_calls(job: &Job, bodies: &[(usize, CallBody)]) -> Vec<proto::PlannedCall> {
    let plan = |(stored_for, body): &(usize, CallBody)| {
        // Only the first call has all its numbers before any reply has come.
        let is_first = *stored_for == job.payload_step();
        let exact = is_first.then(|| paperwork::prepare(job, body, || Numbers::of(job)).ok()).flatten();
        let step = if is_first { job.step() } else { *stored_for };
        proto::PlannedCall {
            step: job.step_name(step),
            path: job.call_of(step).spec().path.to_owned(),
            json: String::from_utf8_lossy(&exact.as_ref().unwrap_or(body).json).into_owned(),
            json_sha256: exact.map(|body| hex::encode(body.json_sha256())).unwrap_or_default(),
            file_sha256: hex::encode(&body.file_sha256),
        }
    };
    bodies.iter().map(plan).collect()
}
