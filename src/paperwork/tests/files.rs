use super::*;
use crate::job::MediaType;

fn inline(file: impl Into<Value>) -> Request {
    single(Kind::Document, with(sample(Kind::Document), "_files.document", file.into()))
}

fn attached(file: &[u8]) -> Request {
    Request::Single(Kind::Document, input(without(sample(Kind::Document), &["_files"]), Some(file)))
}

#[test]
fn a_file_is_the_same_however_it_travels() {
    let file = [PDF, &(0..=255).collect::<Vec<u8>>()].concat();
    let base64 = base64_simd::STANDARD.encode_to_string(&file);
    let lines: Vec<_> = base64.as_bytes().chunks(76).map(|line| str::from_utf8(line).unwrap()).collect();
    let expected = first_step(attached(&file));
    assert_eq!(call_body(&expected).file, file);
    assert!(base64.ends_with('='));
    for text in [
        base64.clone(),
        base64.trim_end_matches('=').into(),
        lines.join("\r\n") + "\n",
        format!("data:application/octet-stream;name=a.pdf;base64,{base64}"),
    ] {
        let step = first_step(inline(text));
        assert!(step.digest == expected.digest && step.send == expected.send);
    }
    assert_eq!(sent(&expected).get("_files"), None);
}

#[test]
fn the_media_type_comes_from_the_content() {
    for (file, media_type) in [
        (&b"\xEF\xBB\xBF\r\n%PDF-1.7"[..], MediaType::Pdf),
        (b"\xFF\xD8\xFF\xE0 %PDF-", MediaType::Jpeg),
        (b"\x89PNG\r\n\x1A\n", MediaType::Png),
    ] {
        assert_eq!(call_body(&first_step(attached(file))).media_type(), media_type);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (request, words) in [
        (attached(b""), "empty"),
        (inline(""), "empty"),
        (attached(b"<html>"), "not a PDF, JPEG or PNG"),
        (attached(b"PK\x03\x04 %PDF-1.4"), "ZIP"),
        (attached(b"JVBERi0xLjQK"), "still in base64"),
        (inline("JVBERi0x!jQK"), "character 9"),
        (inline("JVBERi0xL"), "cut short"),
        (inline("data:application/pdf,%PDF-1.4"), "data: URL"),
        (inline(json!({"content": "JVBERi0x"})), "string of base64"),
        (single(Kind::Document, with(sample(Kind::Document), "_files", json!("JVBERi0x"))), "an object"),
        (Request::Single(Kind::Document, input(sample(Kind::Document), Some(PDF))), "given twice"),
    ] {
        assert_fault(request, "_files.document", words);
    }
}

#[test]
fn no_file_is_dropped_in_silence() {
    let extra = with(sample(Kind::Facture), "_files.annexe", json!("JVBERi0x"));
    assert_fault(single(Kind::Facture, extra), "_files.annexe", "`_files.facture`");
    let on_dossier = with(sample(Kind::Dossier), "_files.convention", json!("JVBERi0x"));
    assert_fault(single(Kind::Dossier, on_dossier), "_files.convention", "takes no file");
    let beside_dossier = Request::Single(Kind::Dossier, input(sample(Kind::Dossier), Some(PDF)));
    assert_fault(beside_dossier, "_files.dossier", "takes no file");
}

#[test]
fn a_convention_and_a_facture_need_their_file() {
    for kind in [Kind::Convention, Kind::Facture] {
        let request = single(kind, without(sample(kind), &["_files"]));
        assert_fault(request, &format!("_files.{}", kind.name()), "required");
    }
}
