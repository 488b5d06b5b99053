//! Values as they are stored. If a test here fails, mend the code and keep the value.
//!
//! Within a message no two fields hold the same value, so that swapped tags show too.

use prost::Message;

use super::{history::RetryState, *};

#[track_caller]
fn assert_stored_as<M: Message + Default + PartialEq>(message: &M, hex_fields: &[&str]) {
    let released = hex_fields.concat();
    assert_eq!(hex::encode(message.encode_to_vec()), released);
    assert!(M::decode(&hex::decode(released).unwrap()[..]).unwrap() == *message);
}

fn failure(code: FailureCode, message: &str) -> Failure {
    let details = vec![Detail { path: "path".into(), message: "remark".into() }];
    Failure { code: code.into(), message: message.into(), details }
}

#[test]
fn a_history_has_its_released_bytes() {
    let history = History {
        steps: vec![
            StepSpec {
                kind: Kind::Facture.into(),
                call: Some(Call::Facture.into()),
                fingerprint: vec![0xaa, 0xbb],
                ..StepSpec::default()
            },
            StepSpec {
                kind: Kind::Convention.into(),
                call: None,
                fingerprint: vec![0xcc],
                ..StepSpec::default()
            },
        ],
        changes: vec![Change {
            revision: 11,
            at_ms: 1_790_000_000_001,
            step: 12,
            stage: Stage::AwaitingDeca.into(),
            calls: 13,
            recovered: true,
            batches: 14,
            batches_completed: 15,
            ..Change::default()
        }],
        retry: RetryState {
            since_ms: Some(1_790_000_000_002),
            attempts_spent: 21,
            doubted_call_ms: Some(1_790_000_000_003),
            may_have_arrived: true,
            listings: 22,
            failed_reads: 23,
            list_after_ms: 1_790_000_000_004,
            ..RetryState::default()
        },
        sync: vec![0xdd, 0xee],
        ..History::default()
    };
    let released = [
        "0a08080210031a02aabb",
        "0a0508011a01cc",
        "1215080b1081d8c1a28c34180c2004280d3001380e400f",
        "1a1d0882d8c1a28c3410151883d8c1a28c342001281630173884d8c1a28c34",
        "2202ddee",
    ];
    assert_stored_as(&history, &released);
}

#[test]
fn an_outcome_has_its_released_bytes() {
    let outcome = Outcome {
        results: [(2, "reply".into())].into(),
        failures: [(3, failure(FailureCode::OutcomeUnknown, "lost"))].into(),
        last_failure: Some(failure(FailureCode::OpcoUnavailable, "down")),
        numbers_read: Some("numbers".into()),
        sync_progress: Some("progress".into()),
        ..Outcome::default()
    };
    let released = [
        "0a09080212057265706c79",
        "121c08031218080512046c6f73741a0e0a0470617468120672656d61726b",
        "1a1808031204646f776e1a0e0a0470617468120672656d61726b",
        "22076e756d62657273",
        "2a0870726f6772657373",
    ];
    assert_stored_as(&outcome, &released);
}

#[test]
fn the_fields_for_the_register_have_their_tags() {
    let retry = RetryState { identity: vec![0xaa], was_rejected: true, ..RetryState::default() };
    assert_stored_as(&retry, &["4201aa", "4801"]);
    assert_stored_as(&RetryState { is_cleared: true, ..RetryState::default() }, &["5001"]);
    assert_stored_as(&RetryState { held_since_ms: Some(2), ..RetryState::default() }, &["5802"]);
    assert_stored_as(&StepSpec { may_have_left: true, ..StepSpec::default() }, &["2001"]);
    assert_stored_as(&StepSpec { precedes_facture: true, ..StepSpec::default() }, &["2801"]);
    assert_stored_as(&Change { uncertain_calls: 2, ..Change::default() }, &["4802"]);
    assert_stored_as(&History { allows_duplicates: true, ..History::default() }, &["1a00", "2801"]);
    let (duplicate_of, notes) = ([(1, "a".into())].into(), [(2, "b".into())].into());
    let outcome = Outcome { duplicate_of, notes, same_cfa: vec![0xcc], ..Outcome::default() };
    assert_stored_as(&outcome, &["32050801120161", "3a050802120162", "4201cc"]);
    let keys = RegisterKeys {
        identity: vec![1],
        content: vec![2],
        likenesses: vec!["a".into()],
        alias: Some("b".into()),
        is_local: true,
    };
    assert_stored_as(
        &CallBody { keys: Some(keys), ..CallBody::default() },
        &["220e", "0a0101", "120102", "1a0161", "220162", "2801"],
    );
}

#[test]
fn subjects_calls_and_actions_have_their_tags() {
    let dossier =
        DossierSubject { siret_cfa: "a".into(), siret_employeur: "b".into(), date_debut_contrat: "c".into() };
    let facture =
        FactureSubject { numero: "d".into(), montant_total: "e".into(), siret_emetteur: "f".into() };
    let subject = Subject { dossier: Some(dossier), facture: Some(facture) };
    let call = CallRecord {
        step: 1,
        attempt: 2,
        sent_ms: 3,
        duration_ms: Some(4),
        http_status: Some(6),
        outcome: CallOutcome::Unknown.into(),
        cause: Some(FailureCode::WorkerLost.into()),
        message: "h".into(),
        json_sha256: vec![9],
        file_sha256: vec![10].into(),
    };
    let action = Action {
        action_type: ActionType::ResolveAbandon.into(),
        actor: Actor::Operator.into(),
        at_ms: 3,
        revision: 4,
    };
    let outcome = Outcome {
        reference: Some("r".into()),
        subject: Some(subject.into()),
        calls: vec![call],
        actions: vec![action],
        cited: Some(
            Cited {
                dossiers: vec!["i".into()],
                numeros_externes: vec!["j".into()],
                factures: vec!["k".into()],
            }
            .into(),
        ),
        ..Outcome::default()
    };
    let stored = [
        "4a0172",
        "52160a090a01611201621a016312090a01641201651a0166",
        "5a1708011002180320042806300538074201684a010952010a",
        "62080805100218032004",
        "a201090a016912016a1a016b",
    ];
    assert_stored_as(&outcome, &stored);
    assert_stored_as(&CallBody { file_sha256: vec![1].into(), ..CallBody::default() }, &["2a0101"]);
}

#[test]
fn a_failure_has_its_released_bytes() {
    assert_stored_as(
        &failure(FailureCode::OutcomeUnknown, "lost"),
        &["080512046c6f73741a0e0a0470617468120672656d61726b"],
    );
}

#[test]
fn a_call_body_has_its_released_bytes() {
    let body = CallBody {
        json: "{}".into(),
        file: "file".into(),
        media_type: MediaType::Png.into(),
        ..CallBody::default()
    };
    assert_stored_as(&body, &["0a027b7d120466696c651802"]);
}

/// Protobuf leaves out a field that holds its enum's default, which is the first variant. So that
/// variant is part of the format too.
macro_rules! assert_numbers {
    ($enum:ident: $first:ident = $default:literal $(, $variant:ident = $number:literal)*) => {
        assert_eq!(($enum::default(), $enum::$first as i32), ($enum::$first, $default));
        $(assert_eq!($enum::$variant as i32, $number, "{:?}", $enum::$variant);)*
    };
}

#[test]
fn enums_have_their_released_numbers() {
    assert_numbers!(State: Pending = 1, Processing = 2, Completed = 3, Failed = 4, Cancelled = 5);
    assert_numbers!(Stage: Queued = 0, Calling = 1, Retrying = 2, InDoubt = 3, AwaitingDeca = 4,
        HeldByOutage = 5, HeldByCredentials = 6, Completed = 7, Failed = 8, Cancelled = 9, Syncing = 10,
        AwaitingEarlierJob = 11, HeldByApiKey = 12, Throttled = 13);
    assert_numbers!(Kind: Dossier = 0, Convention = 1, Facture = 2, Certificat = 3, Document = 4, Rupture = 5);
    assert_numbers!(Call: DossierV1 = 0, DossierV2 = 1, Convention = 2, Facture = 3, Certificat = 4,
        Document = 5, Rupture = 6);
    assert_numbers!(JobType: PostDossier = 1, PostFacture = 2, PostConvention = 3, PostCertificat = 4,
        PostDocument = 5, Composite = 6, SyncDiscovery = 7, SyncBatch = 8, PostRupture = 9);
    assert_numbers!(CallOutcome: UnderWay = 1, Accepted = 2, Refused = 3, NotReceived = 4, Unknown = 5);
    assert_numbers!(ActionType: Cancel = 1, Restart = 2, ResolveArrived = 3, ResolveResend = 4, ResolveAbandon = 5);
    assert_numbers!(Actor: Tenant = 1, Operator = 2);
    assert_numbers!(Priority: High = 1, Normal = 5, Low = 10);
    assert_numbers!(MediaType: Pdf = 0, Jpeg = 1, Png = 2);
    assert_numbers!(FailureCode: OpcoRejected = 0, OpcoForbidden = 1, OpcoNotFound = 2, OpcoUnavailable = 3,
        OpcoReplyInvalid = 4, OutcomeUnknown = 5, NotReady = 6, WorkerLost = 7, PayloadUnreadable = 8,
        AlreadySent = 9);
    assert_numbers!(Event: Test = 0, DossierEtatChanged = 1, DossierUpdated = 2, FactureEtatChanged = 3,
        JobCompleted = 4, JobFailed = 5, JobProgress = 6, SyncStarted = 7, SyncBatch = 8, SyncCompleted = 9,
        KeyRefused = 10, KeyExpiring = 11, JobWaiting = 12, FactureUpdated = 13);
}

#[test]
fn webhook_faults_have_their_released_numbers() {
    let faults = [
        TryOutcome::TIMEOUT,
        TryOutcome::NO_CONNECTION,
        TryOutcome::CUT,
        TryOutcome::PRIVATE_ADDRESS,
        TryOutcome::UNREADABLE,
    ];
    assert_eq!(faults.map(|fault| fault.0), [1, 2, 3, 4, 5]);
}

#[test]
fn keys_give_their_released_ids() {
    let hash = TenantHash::of("demo-key");
    assert_eq!(hex::encode(hash.0), "c48a01f49fd0f2cc404bc3cbbc80e91457a3d41bb429a695243de4c61794155c");
    assert_eq!(hash.tenant().to_string(), "c48a01f4-9fd0-f2cc-404b-c3cbbc80e914");
    assert_eq!(hash.job_id("contract-42").to_string(), "70143dd7-9bd2-c534-2b6d-0aab36503da5");
}
