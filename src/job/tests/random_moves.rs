//! Plays random moves, legal or not, against a model that knows only what each call's end proves.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Move {
    Begin,
    Withdraw,
    Complete,
    Reject,
    FailCall(Arrival, Option<PauseReason>),
    Hold { reason: PauseReason, has_cause: bool },
    Fail,
    Recover,
    ListNothing { has_witness: bool },
    ListUnclear,
    GiveUpLookUp,
    RepeatRead,
    AwaitEarlierJob,
    CompleteAsDuplicate,
    Restart,
    AwaitDeca,
    EndDecaWait,
    Cancel,
    ResolveArrived,
    ResolveResend,
    ResolveAbandon,
    NoteRead,
}

fn any_move() -> impl Strategy<Value = Move> {
    use Move::*;
    let arrival = prop::sample::select(vec![Arrival::No, Arrival::Unknown]);
    let reason = prop::sample::select(vec![
        PauseReason::Outage,
        PauseReason::Credentials,
        PauseReason::ApiKey,
        PauseReason::Throttled,
    ]);
    let pause = prop::option::weighted(0.7, reason.clone());
    let rare = vec![
        Withdraw,
        Complete,
        Reject,
        Fail,
        Recover,
        ListUnclear,
        GiveUpLookUp,
        RepeatRead,
        AwaitEarlierJob,
        CompleteAsDuplicate,
        Restart,
        ResolveAbandon,
        AwaitDeca,
        EndDecaWait,
        Cancel,
        ResolveArrived,
        ResolveResend,
        NoteRead,
    ];
    prop_oneof![
        4 => Just(Begin),
        3 => (arrival, pause).prop_map(|(arrival, pause)| FailCall(arrival, pause)),
        1 => (reason, any::<bool>()).prop_map(|(reason, has_cause)| Hold { reason, has_cause }),
        3 => any::<bool>().prop_map(|has_witness| ListNothing { has_witness }),
        4 => prop::sample::select(rare),
    ]
}

/// Returns whether the job accepted the move.
fn play(job: &mut Job, next: Move, now: Time, recovery: RecoveryOptions) -> bool {
    let (policy, failure) = (Policy::default(), Failure::new(FailureCode::OpcoRejected, "no"));
    match next {
        Move::Begin => job.begin_call(now, Uuid::nil(), IDENTITY),
        Move::Withdraw => job.withdraw_call(now),
        Move::Complete => job.complete_call(now, "{}".into()),
        Move::Reject => job.reject_call(now, failure, recovery, &policy),
        Move::FailCall(arrival, pause) => job.fail_call(
            now,
            RetryableFailure { failure, arrival, retry_after: None, pause },
            recovery,
            &policy,
        ),
        Move::Hold { reason, has_cause } => job.hold(now, reason, has_cause.then_some(failure), &policy),
        Move::Fail => job.fail(now, failure),
        Move::Recover => job.recover(now, "{}".into()),
        Move::ListNothing { has_witness } => {
            job.note_listing(now, now, Finding::Nothing { has_witness }, recovery, &policy)
        }
        Move::ListUnclear => job.note_listing(now, now, Finding::Unclear(String::new()), recovery, &policy),
        Move::GiveUpLookUp => job.give_up_look_up(now, String::new(), recovery, &policy),
        Move::RepeatRead => job.repeat_read(now, None, &policy).map(drop),
        Move::AwaitEarlierJob => job.await_earlier_job(now, IDENTITY, Uuid::nil()),
        Move::CompleteAsDuplicate => {
            job.complete_as_duplicate(now, Original { numbers: "{}".into(), job: None, other_tenant: None })
        }
        Move::Restart => job.restart(now, &job.clone()),
        Move::AwaitDeca => job.await_deca(now, now, Duration::ZERO, &policy),
        Move::EndDecaWait => job.end_deca_wait(now),
        Move::Cancel => return job.cancel(now).is_ok(),
        Move::ResolveArrived => job.resolve(now, Resolution::Arrived("{}".into()), String::new()),
        Move::ResolveResend => job.resolve(now, Resolution::Resend, String::new()),
        Move::ResolveAbandon => job.resolve(now, Resolution::Abandon, String::new()),
        Move::NoteRead => job.note_read(now),
    }
    .is_ok()
}

/// What is known of one step's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Known {
    NotAtTheOpco,
    CallOut,
    MayHaveArrived { since: Time, was_listed: bool },
    Arrived,
}

proptest! {
    #![proptest_config(Config { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_second_call_is_made_while_the_first_may_have_arrived(
        moves in prop::collection::vec((any_move(), 0..100_000u64), 1..60),
        look_up: bool,
    ) {
        let mut job = job(&[(Kind::Dossier, Some(Call::DossierV1), 0), (Kind::Facture, Some(Call::Facture), 1)]);
        let (mut known, mut now) = ([Known::NotAtTheOpco; 2], NOW);
        for (next, seconds) in moves {
            now += Duration::from_secs(seconds);
            let (before, step) = (job.clone(), job.step());
            if !play(&mut job, next, now, RecoveryOptions { look_up, resend: false }) {
                let fields = |job: &Job| (job.history.clone(), job.outcome.clone(), job.holder, job.due_at);
                prop_assert!(fields(&job) == fields(&before), "the refused {next:?} changed the job");
                continue;
            }
            if let Move::Hold { reason, .. } | Move::FailCall(Arrival::No, Some(reason)) = next {
                let needs_a_person = matches!(reason, PauseReason::Credentials | PauseReason::ApiKey);
                if needs_a_person || now < before.step_since() + Policy::default().outage_patience {
                    prop_assert_eq!(job.stage(), reason.stage(), "after {:?}", next);
                    prop_assert_eq!(job.history.retry.attempts_spent, before.history.retry.attempts_spent);
                }
            }
            known[step] = match (next, known[step]) {
                (Move::Begin, was) => {
                    prop_assert_eq!(was, Known::NotAtTheOpco);
                    Known::CallOut
                }
                (Move::Hold { .. }, was) => {
                    prop_assert_eq!(was, Known::NotAtTheOpco);
                    was
                }
                (Move::Complete | Move::Recover | Move::ResolveArrived | Move::CompleteAsDuplicate, _) => Known::Arrived,
                (Move::Withdraw | Move::Reject | Move::FailCall(Arrival::No, _), Known::CallOut) => Known::NotAtTheOpco,
                (_, Known::CallOut) => Known::MayHaveArrived { since: now, was_listed: false },
                (Move::ListNothing { has_witness }, Known::MayHaveArrived { since, was_listed: true })
                    if has_witness || now >= since + Policy::default().absent_after => Known::NotAtTheOpco,
                (Move::ListNothing { .. } | Move::ListUnclear, Known::MayHaveArrived { since, .. }) => {
                    Known::MayHaveArrived { since, was_listed: true }
                }
                (Move::ResolveResend | Move::ResolveAbandon, Known::MayHaveArrived { .. }) => Known::NotAtTheOpco,
                (_, was) => was,
            };
            if matches!(known[step], Known::CallOut | Known::MayHaveArrived { .. }) {
                prop_assert!(!job.is_done_with_payload(), "{next:?} ended a job whose call may have arrived");
                prop_assert_eq!(job.claimed_identity(), Some(IDENTITY), "{:?} freed its claim", next);
            }
        }
    }
}
