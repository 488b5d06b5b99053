mod random_moves;

use std::time::Duration;

use uuid::Uuid;

use super::*;

const NOW: Time = Time::UNIX_EPOCH;
const IDENTITY: Uuid = Uuid::max();
const LOOK_UP: RecoveryOptions = RecoveryOptions { look_up: true, resend: false };
const BLIND: RecoveryOptions = RecoveryOptions { look_up: false, resend: false };

fn job(steps: &[(Kind, Option<Call>, u8)]) -> Job {
    let spec = |&(kind, call, content): &(Kind, Option<Call>, u8)| StepSpec {
        kind: kind.into(),
        call: call.map(Into::into),
        fingerprint: vec![content],
        ..StepSpec::default()
    };
    let header = Header {
        id: Uuid::nil(),
        tenant: Uuid::nil(),
        opco: "akto".into(),
        job_type: JobType::Composite,
        priority: Priority::High,
        created_at: NOW,
        resumes: None,
    };
    Job::new(header, steps.iter().map(spec).collect())
}

fn dossier() -> Job {
    job(&[(Kind::Dossier, Some(Call::DossierV1), 0)])
}

fn call_fails(
    job: &mut Job,
    now: Time,
    arrival: Arrival,
    pause: Option<PauseReason>,
    recovery: RecoveryOptions,
) {
    job.begin_call(now, Uuid::nil(), IDENTITY).unwrap();
    let failure = Failure::new(FailureCode::OpcoUnavailable, "down");
    job.fail_call(
        now,
        RetryableFailure { failure, arrival, retry_after: None, pause },
        recovery,
        &Policy::default(),
    )
    .unwrap();
}

#[test]
fn backoff_doubles_with_jitter_only_upward() {
    for (failures, seconds) in [(1, 1.0), (2, 2.0), (3, 4.0), (u32::MAX, 300.0)] {
        let wait = Policy::backoff(failures).as_secs_f64();
        assert!((seconds..=seconds * 1.1).contains(&wait), "{failures}: {wait}");
    }
}

fn list_nothing(job: &mut Job, at: Time, has_witness: bool) {
    job.note_listing(at, at, Finding::Nothing { has_witness }, LOOK_UP, &Policy::default()).unwrap();
}

#[test]
fn a_dossier_in_doubt_is_resent_after_two_empty_listings_and_a_witness() {
    let mut job = dossier();
    call_fails(&mut job, NOW, Arrival::Unknown, None, LOOK_UP);
    for has_witness in [true, false] {
        list_nothing(&mut job, NOW, has_witness);
        assert_eq!(job.stage(), Stage::InDoubt);
        assert!(job.cancel(NOW).is_err());
    }
    list_nothing(&mut job, NOW, true);
    assert_eq!(job.stage(), Stage::Retrying);
    assert!(job.cancel(NOW).is_ok());
}

#[test]
fn with_no_witness_it_is_looked_for_at_growing_gaps_for_a_day() {
    let (mut job, mut listings) = (dossier(), Vec::new());
    call_fails(&mut job, NOW, Arrival::Unknown, None, LOOK_UP);
    while job.stage() == Stage::InDoubt {
        let at = job.due_at().unwrap();
        list_nothing(&mut job, at, false);
        listings.push(at);
    }
    assert_eq!((job.stage(), listings.last()), (Stage::Retrying, Some(&(NOW + Duration::from_hours(24)))));
    assert!(listings.len() < 50, "{} listings", listings.len());
}

#[test]
fn a_rejection_after_a_doubted_call_is_reported_only_after_another_look_up() {
    let mut job = dossier();
    call_fails(&mut job, NOW, Arrival::Unknown, None, LOOK_UP);
    (0..2).for_each(|_| list_nothing(&mut job, NOW, true));
    job.begin_call(NOW, Uuid::nil(), IDENTITY).unwrap();
    let rejection = Failure::new(FailureCode::OpcoRejected, "exists already");
    job.reject_call(NOW, rejection.clone(), LOOK_UP, &Policy::default()).unwrap();
    assert_eq!(job.stage(), Stage::InDoubt);
    (0..2).for_each(|_| list_nothing(&mut job, NOW, false));
    assert_eq!(job.failure(), Some(&rejection));
}

#[test]
fn a_claim_is_kept_while_a_call_is_in_doubt_and_freed_when_it_is_abandoned() {
    let mut job = dossier();
    call_fails(&mut job, NOW, Arrival::Unknown, None, BLIND);
    job.note_stored(1);
    assert_eq!((job.claimed_identity(), job.released_identity()), (Some(IDENTITY), None));
    job.resolve(NOW, Resolution::Abandon, String::new()).unwrap();
    assert_eq!((job.claimed_identity(), job.released_identity()), (None, Some(IDENTITY)));
    assert!(job.is_done_with_payload());
}

#[test]
fn a_refusal_after_a_blind_resend_is_still_an_unknown_outcome() {
    let mut job = dossier();
    call_fails(&mut job, NOW, Arrival::Unknown, None, RecoveryOptions { resend: true, ..BLIND });
    job.begin_call(NOW, Uuid::nil(), IDENTITY).unwrap();
    job.reject_call(
        NOW,
        Failure::new(FailureCode::OpcoRejected, "exists already"),
        BLIND,
        &Policy::default(),
    )
    .unwrap();
    assert!(job.is_unresolved() && !job.is_done_with_payload());
}

#[test]
fn an_outage_spends_no_attempt_and_bounded_history_until_patience_ends() {
    let mut job = dossier();
    for _ in 0..1_000 {
        call_fails(&mut job, NOW, Arrival::No, Some(PauseReason::Outage), BLIND);
    }
    assert_eq!((job.stage(), job.history.revision()), (Stage::HeldByOutage, 2_001));
    assert_eq!(job.history.changes.len(), 256);
    for _ in 0..3 {
        assert_eq!(job.state(), State::Pending);
        call_fails(&mut job, NOW + Duration::from_hours(72), Arrival::No, Some(PauseReason::Outage), BLIND);
    }
    assert_eq!(job.failure().unwrap().code(), FailureCode::OpcoUnavailable);
}

#[test]
fn a_merged_convention_completes_with_its_dossier() {
    let mut job = job(&[
        (Kind::Dossier, Some(Call::DossierV2), 0),
        (Kind::Convention, None, 1),
        (Kind::Facture, Some(Call::Facture), 2),
    ]);
    job.begin_call(NOW, Uuid::nil(), IDENTITY).unwrap();
    job.complete_call(NOW, "{}".into()).unwrap();
    assert_eq!((job.step(), job.call(), job.state()), (2, Call::Facture, State::Processing));
    assert_eq!(job.history.state_at(1), State::Pending);
}

#[test]
fn a_corrected_request_takes_over_documents_by_content_and_cannot_change_the_dossier() {
    let request = |dossier, documents: [u8; 2]| {
        let document = |content| (Kind::Document, Some(Call::Document), content);
        job(&[
            (Kind::Dossier, Some(Call::DossierV1), dossier),
            document(documents[0]),
            document(documents[1]),
        ])
    };
    let mut earlier = request(0, [1, 2]);
    earlier.begin_call(NOW, Uuid::nil(), IDENTITY).unwrap();
    earlier.complete_call(NOW, "\"dossier\"".into()).unwrap();
    earlier.begin_call(NOW, Uuid::nil(), IDENTITY).unwrap();
    earlier.complete_call(NOW, "\"first\"".into()).unwrap();

    let mut corrected = request(0, [3, 1]);
    assert_eq!(corrected.take_over(&earlier), Ok(Vec::new()));
    assert_eq!((corrected.step(), corrected.state()), (1, State::Pending));
    assert_eq!(corrected.outcome.result(2), Some("\"first\""));
    let without_dossier = job(&[(Kind::Document, Some(Call::Document), 3)]).take_over(&earlier);
    assert_eq!(without_dossier.unwrap()[0].path, "dossier");
    assert_eq!(request(9, [1, 3]).take_over(&earlier).unwrap()[0].path, "dossier");
}

#[test]
fn a_step_that_a_restore_has_put_in_doubt_does_not_fail_for_another_cause() {
    let mut job = dossier();
    job.note_restored(NOW, &Policy::default()).unwrap();
    job.fail(NOW, Failure::new(FailureCode::OpcoForbidden, "bad key")).unwrap();
    assert!(job.is_unresolved() && !job.can_restart());
}

#[test]
fn a_500_that_the_released_version_trusted_is_doubted_even_after_a_restart() {
    for (status, is_doubted) in [(500, true), (503, false), (429, false)] {
        let mut job = dossier();
        job.fail(NOW, Failure::new(FailureCode::OpcoUnavailable, format!("The OPCO answered {status}.")))
            .unwrap();
        job.doubt_trusted_server_error();
        job.restart(NOW, &dossier()).unwrap();
        assert_eq!(job.begin_call(NOW, Uuid::nil(), IDENTITY).is_err(), is_doubted, "{status}");
    }
}
