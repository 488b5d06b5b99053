use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::Body;
use http_body_util::BodyExt;

use crate::{
    job::{CallBody, MediaType},
    opco::body::{self, GuardedBody, SendState, SendTracker},
};

fn call_body(file: &Bytes) -> CallBody {
    CallBody {
        json: r#"{"nom":"Zoé"}"#.into(),
        file: file.clone(),
        media_type: MediaType::Png.into(),
        ..CallBody::default()
    }
}

/// A body of five frames when the file is small, and the flag that its lease check reads.
fn upload(file: &Bytes) -> (GuardedBody, SendTracker, Arc<AtomicBool>) {
    let open = Arc::new(AtomicBool::new(true));
    let lease_holds = Arc::clone(&open);
    let (_, frames) = body::multipart("facture", call_body(file));
    let (body, tracker) = GuardedBody::new(frames, Arc::new(move || lease_holds.load(Ordering::SeqCst)));
    (body, tracker, open)
}

fn take(body: &mut GuardedBody) -> Option<Bytes> {
    body.frame().now_or_never().expect("ready").expect("a frame").ok().map(|frame| frame.into_data().unwrap())
}

#[tokio::test]
async fn a_stock_parser_reads_the_parts() {
    for file in [Bytes::from("\r\n--\r\n\0png\r\n"), Bytes::new()] {
        let (content_type, frames) = body::multipart("infosFichier", call_body(&file));
        let boundary = multer::parse_boundary(content_type.to_str().unwrap()).unwrap();
        let (body, _tracker) = GuardedBody::new(frames, Arc::new(|| true));
        let mut parts = multer::Multipart::new(body.into_data_stream(), boundary);

        let text = parts.next_field().await.unwrap().unwrap();
        assert_eq!((text.name(), text.file_name()), (Some("infosFichier"), None));
        assert_eq!(text.text().await.unwrap(), r#"{"nom":"Zoé"}"#);
        if !file.is_empty() {
            let part = parts.next_field().await.unwrap().unwrap();
            assert_eq!((part.name(), part.file_name()), (Some("fichier"), Some("fichier.png")));
            assert_eq!(part.content_type().unwrap().as_ref(), "image/png");
            assert_eq!(part.bytes().await.unwrap(), file);
        }
        assert!(parts.next_field().await.unwrap().is_none());
    }
}

#[test]
fn a_file_is_not_copied_and_the_end_waits_until_it_is_written() {
    let file = Bytes::from(vec![7; 1 << 20]);
    let (mut body, tracker, _) = upload(&file);
    let length = body.size_hint().exact().unwrap();
    let frames: Vec<_> = (0..7).map(|_| take(&mut body).unwrap()).collect();
    assert!(frames[3..].iter().map(|frame| frame.as_ptr()).eq(file.chunks(1 << 18).map(<[u8]>::as_ptr)));
    assert!(body.frame().now_or_never().is_none());

    let written: usize = frames.into_iter().map(|frame| frame.len()).sum();
    assert_eq!((written + take(&mut body).unwrap().len()) as u64, length);
    assert!(body.is_end_stream());
    assert_eq!(tracker.finish(), SendState::Whole);
}

#[test]
fn a_lease_lost_before_any_frame_withholds_the_request() {
    for handed_over in 0..5 {
        let (mut body, tracker, open) = upload(&"png".into());
        (0..handed_over).for_each(|_| drop(take(&mut body).unwrap()));
        open.store(false, Ordering::SeqCst);
        assert_eq!(take(&mut body), None);
        assert_eq!(tracker.finish(), SendState::Withheld);
    }
}

#[test]
fn a_request_reported_as_unsent_is_never_completed_afterwards() {
    let (mut body, tracker, _) = upload(&"png".into());
    (0..4).for_each(|_| drop(take(&mut body).unwrap()));
    drop(tracker);
    assert_eq!(take(&mut body), None);
}

#[test]
fn the_last_frame_of_json_is_small_and_holds_its_end() {
    let json = format!("{{\"a\":\"{}\"}}\n", "x".repeat(100_000));
    let (_, frames) = body::json(json.clone().into());
    assert_eq!(Vec::from(frames.clone()).concat(), json.as_bytes());
    assert!(frames[1].len() < 10_000 && frames[1].ends_with(b"\"}\n"));
}
