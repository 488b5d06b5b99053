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
    Fail,
    Recover,
    Absent,
    Undecided,
    RetryLookUp,
    AwaitDeca,
    LearnNumbers,
    Cancel,
    ResolveArrived,
    ResolveResend,
    NoteRead,
}

fn any_move() -> impl Strategy<Value = Move> {
    use Move::*;
    let arrival = prop::sample::select(vec![Arrival::No, Arrival::Unknown]);
    let pause = prop::sample::select(vec![None, Some(PauseReason::Outage), Some(PauseReason::Credentials)]);
    let rare = vec![
        Withdraw,
        Complete,
        Reject,
        Fail,
        Recover,
        Undecided,
        RetryLookUp,
        AwaitDeca,
        LearnNumbers,
        Cancel,
        ResolveArrived,
        ResolveResend,
        NoteRead,
    ];
    prop_oneof![
        4 => Just(Begin),
        3 => (arrival, pause).prop_map(|(arrival, pause)| FailCall(arrival, pause)),
        2 => Just(Absent),
        4 => prop::sample::select(rare),
    ]
}

/// Returns whether the job accepted the move.
fn play(job: &mut Job, next: Move, now: Time, recovery: RecoveryOptions) -> bool {
    let (policy, failure) = (Policy::default(), Failure::new(FailureCode::OpcoRejected, "no"));
    match next {
        Move::Begin => job.begin_call(now, Uuid::nil()),
        Move::Withdraw => job.withdraw_call(now),
        Move::Complete => job.complete_call(now, "{}".into()),
        Move::Reject => job.reject_call(now, failure),
        Move::FailCall(arrival, pause) => job.fail_call(
            now,
            RetryableFailure { failure, arrival, retry_after: None, pause },
            recovery,
            &policy,
        ),
        Move::Fail => job.fail(now, failure),
        Move::Recover => job.recover(now, "{}".into()),
        Move::Absent => job.note_absent(now, now, &policy),
        Move::Undecided => job.note_undecided(now, String::new(), recovery, &policy),
        Move::RetryLookUp => job.retry_look_up(now, None, &policy).map(drop),
        Move::AwaitDeca => job.await_deca(now, Duration::ZERO, &policy),
        Move::LearnNumbers => job.learn_numbers(now, "{}".into()),
        Move::Cancel => return job.cancel(now).is_ok(),
        Move::ResolveArrived => job.resolve_arrived(now, "{}".into()),
        Move::ResolveResend => job.resolve_resend(now),
        Move::NoteRead => job.note_read(now),
    }
    .is_ok()
}

/// What is known of one step's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Known {
    NotAtTheOpco,
    CallOut,
    MayHaveArrived { empty_listings: u32 },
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
            known[step] = match (next, known[step]) {
                (Move::Begin, was) => {
                    prop_assert_eq!(was, Known::NotAtTheOpco);
                    Known::CallOut
                }
                (Move::Complete | Move::Recover | Move::ResolveArrived, _) => Known::Arrived,
                (Move::Withdraw | Move::Reject | Move::FailCall(Arrival::No, _), Known::CallOut) => Known::NotAtTheOpco,
                (_, Known::CallOut) => Known::MayHaveArrived { empty_listings: 0 },
                (Move::Absent, Known::MayHaveArrived { empty_listings: 0 }) => Known::MayHaveArrived { empty_listings: 1 },
                (Move::Absent | Move::ResolveResend, Known::MayHaveArrived { .. }) => Known::NotAtTheOpco,
                (_, was) => was,
            };
            if matches!(known[step], Known::CallOut | Known::MayHaveArrived { .. }) {
                prop_assert!(!job.is_done_with_payload(), "{next:?} ended a job whose call may have arrived");
            }
        }
    }
}
