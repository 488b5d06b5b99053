use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{PageScan, Progress};
use crate::opco::{DossierState, Page, ReadError};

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
    let (mut scan, mut stamps) = (PageScan::new(), BTreeMap::new());
    for calls in 0..50 {
        let reply = serve(calls, scan.cursor.numero_page().parse().unwrap());
        let page = Page::<DossierState>::at(&scan.cursor, &reply.to_string())?;
        for row in &page.rows {
            assert_eq!(row.numbers.etat.as_deref(), Some("RUTPURE"));
            scan.count_row(stamps.insert(row.numero_interne.parse().unwrap(), scan.stamp()));
        }
        match scan.finish_page(&page) {
            Progress::Unfinished => scan = serde_json::from_value(json!(scan)).unwrap(),
            Progress::Whole => return Ok(stamps.into_keys().collect()),
            Progress::GaveUp => return Err(ReadError::invalid("incomplete")),
        }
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
    let changes: [&[u32]; 4] =
        [&[1, 2, 3, 4, 5, 6], &[6, 1, 2, 3, 4, 5], &[2, 3, 4, 5, 1], &[2, 3, 4, 5, 1, 6]];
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
fn a_list_that_shrinks_between_pages_is_not_taken_for_whole() {
    let listed = list(|calls, page| {
        let all: &[u32] = if calls == 0 { &[1, 2, 3, 4, 5] } else { &[2, 3, 4, 5] };
        usual(all.len(), slice(all, page))
    });
    assert!(listed.is_err());
}
