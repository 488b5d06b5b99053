use std::time::Instant;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::opco::{Cursor, DossierState, Page, ReadError, listing::Shelves};

fn rows(ids: &[u32]) -> Value {
    ids.iter().map(|id| json!({ "numeroInterne": id, "etat": "RUTPURE" })).collect()
}

fn usual(total: usize, ids: &[u32]) -> Value {
    json!({ "total": total, "count": ids.len(), "EtatDossierResult": rows(ids) })
}

/// Pages of two rows.
fn slice(all: &[u32], page: usize) -> &[u32] {
    all.chunks(2).nth(page - 1).unwrap_or_default()
}

/// Lists an OPCO that answers `serve(calls so far, numeroPage)`.
fn list(serve: impl Fn(usize, usize) -> Value) -> Result<Vec<u32>, ReadError> {
    let shelf = Shelves::<DossierState>::default().of(Uuid::nil());
    let mut shelf = shelf.try_lock().unwrap();
    let (listing, _) = shelf.open(Instant::now(), Instant::now(), None)?;
    for calls in 0..50 {
        let Some(cursor) = &listing.next else {
            assert!(listing.rows.values().all(|row| row.numbers.etat.as_deref() == Some("RUTPURE")));
            return Ok(listing.rows.keys().map(|id| id.parse().unwrap()).collect());
        };
        let cursor: Cursor = serde_json::from_value(json!(cursor)).unwrap();
        let reply = serve(calls, cursor.numero_page().parse().unwrap());
        listing.absorb(Page::at(&cursor, &reply.to_string())?)?;
    }
    panic!("the listing does not end");
}

#[test]
fn every_page_shape_gives_the_same_rows() {
    let shapes: [fn(usize, &[u32]) -> Value; 5] = [
        usual,
        |total, ids| json!({ "total": total.to_string(), "etatDossierResult": rows(ids) }),
        |total, ids| json!([usual(total, ids)]),
        |_, ids| rows(ids),
        |total, ids| if total == 0 { json!({ "total": 0 }) } else { usual(total, ids) },
    ];
    for shape in shapes {
        for count in 0..6 {
            let all: Vec<_> = (0..count).collect();
            assert_eq!(list(|_, page| shape(all.len(), slice(&all, page))).as_ref(), Ok(&all));
        }
    }
}

#[test]
fn a_list_that_cannot_be_trusted_is_an_error_and_not_a_short_list() {
    let faults: [fn(usize) -> Value; 9] = [
        |_| usual(4, &[1, 2]),
        |_| rows(&[1, 2]),
        |page| usual(4, slice(&[1, 2], page)),
        |page| usual(1, slice(&[1, 2, 3], page)),
        |page| if page == 1 { usual(4, &[1, 2]) } else { json!({ "total": 0 }) },
        |page| usual(4, slice(&[1, 2, 2, 3], page)),
        |_| json!({}),
        |_| json!({ "total": 2, "resultats": rows(&[1, 2]) }),
        |_| json!([{ "etat": "ENGAGE" }]),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        assert!(list(|_, page| fault(page)).is_err(), "fault {index}");
    }
}

#[test]
fn no_row_is_missed_when_the_list_changes_between_pages() {
    let before = [1, 2, 3, 4, 5];
    let changes: [&[u32]; 5] =
        [&[1, 2, 3, 4, 5, 6], &[6, 1, 2, 3, 4, 5], &[2, 3, 4, 5, 1], &[2, 3, 4, 5, 1, 6], &[2, 3, 4, 5]];
    for after in changes {
        let listed = list(|calls, page| {
            let all = if calls == 0 { &before } else { after };
            usual(all.len(), slice(all, page))
        });
        let mut expected = after.to_vec();
        expected.sort_unstable();
        assert_eq!(listed, Ok(expected));
    }
    let moved = list(|calls, page| rows(slice(if calls == 0 { &before } else { &[2, 3, 4, 5, 1] }, page)));
    assert_eq!(moved, Ok(before.to_vec()));
}

#[test]
fn a_listing_serves_only_the_doubts_that_it_covers() {
    let shelf = Shelves::<DossierState>::default().of(Uuid::nil());
    let mut shelf = shelf.try_lock().unwrap();
    let long_ago = Instant::now() - std::time::Duration::from_secs(1);
    let day = |day: u32| format!("2026-09-{day}T12:00:00Z").parse().ok();
    // Each listing is completed with one row, which a new listing lacks.
    let mut is_reused = |listed_after, since| {
        let (listing, _) = shelf.open(Instant::now(), listed_after, since).unwrap();
        let reused = !listing.rows.is_empty();
        listing.absorb(Page::whole(&rows(&[1]).to_string()).unwrap()).unwrap();
        reused
    };
    assert!(!is_reused(long_ago, day(20)));
    assert!(is_reused(long_ago, day(21)));
    assert!(!is_reused(long_ago, day(19)));
    assert!(!is_reused(Instant::now(), day(19)));
}

#[test]
fn a_failure_reaches_those_who_waited_and_keeps_the_pages_read() {
    let shelf = Shelves::<DossierState>::default().of(Uuid::nil());
    let mut shelf = shelf.try_lock().unwrap();
    let long_ago = Instant::now() - std::time::Duration::from_secs(1);
    let (listing, _) = shelf.open(long_ago, long_ago, None).unwrap();
    listing.absorb(Page::at(&Cursor::default(), &usual(3, &[1, 2]).to_string()).unwrap()).unwrap();
    let throttled = shelf.fail(ReadError::Throttled { retry_after: None });

    assert_eq!(shelf.open(long_ago, long_ago, None).err(), Some(throttled));
    let (listing, _) = shelf.open(Instant::now(), long_ago, None).unwrap();
    assert_eq!(listing.next.as_ref().unwrap().numero_page(), "2");
}

#[test]
fn idle_tenants_are_forgotten_oldest_first() {
    let shelves = Shelves::<DossierState>::default();
    let busy = shelves.of(Uuid::max());
    let idle: Vec<_> =
        (0..1010).map(|n| std::sync::Arc::downgrade(&shelves.of(Uuid::from_u128(n)))).collect();
    assert_eq!((idle[0].strong_count(), idle[1009].strong_count()), (0, 1));
    assert!(std::sync::Arc::ptr_eq(&busy, &shelves.of(Uuid::max())));
}
