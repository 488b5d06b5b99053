//! What is particular to the JSON of each kind of paperwork, in one table.

use super::coherence::{self, Context};
use super::fields::Fields;
use super::identity;
use super::json::Value;
use super::numbers::{self, MissingNumber, Numbers};
use super::parts::Part;
use super::report::Report;
use super::schema::{self, Field};
use crate::job::{Kind, RegisterKeys};

pub struct Rules {
    /// The fields that are checked and tidied. Any other is sent unchanged.
    pub fields: &'static [Field],
    /// A body that has all the top-level fields of one of these sets is of this kind. The command
    /// line goes by them when it is given no `--type`.
    pub recognised_by: &'static [&'static [&'static str]],
    /// Adds the warnings that compare several fields, on a dry run.
    pub(super) warn: fn(&Part<'_>, &Context<'_>, &mut Report),
    /// Takes from the OPCO's reply the numbers that later steps of a composite need.
    pub(super) learn: fn(&mut Numbers, &Fields<'_>),
    /// Fills in the numbers that the body left out, from earlier steps of a composite.
    pub(super) fill: for<'a> fn(&mut Value<'a>, &'a Numbers) -> Result<(), MissingNumber>,
    /// What the register finds the body by, given the digest of its content.
    pub(super) keys: fn(&Value<'_>, [u8; 32]) -> RegisterKeys,
    /// False where the file only pictures the JSON, so that a PDF made again is no new content.
    pub(super) file_is_content: bool,
    /// Set if the body names a dossier by its `numeroInterne`, and only this member of it is sent.
    pub(super) sent_member: Option<&'static str>,
}

/// JSON about which nothing is known.
const OPAQUE: Rules = Rules {
    fields: &[],
    recognised_by: &[],
    warn: |_, _, _| {},
    learn: |_, _| {},
    fill: |_, _| Ok(()),
    keys: identity::of_content,
    file_is_content: true,
    sent_member: None,
};

pub fn rules(kind: Kind) -> Rules {
    match kind {
        Kind::Dossier => Rules {
            fields: schema::DOSSIER,
            recognised_by: &[&["cerfa"]],
            warn: coherence::dossier,
            learn: numbers::learn_from_dossier,
            keys: identity::of_dossier,
            file_is_content: false,
            ..OPAQUE
        },
        Kind::Convention => Rules {
            fields: schema::CONVENTION,
            recognised_by: &[&["couts"], &["formation", "numeroInterneDossier"]],
            warn: coherence::convention,
            fill: numbers::fill_dossier_number,
            ..OPAQUE
        },
        Kind::Facture => Rules {
            fields: schema::FACTURE,
            recognised_by: &[&["lignes"]],
            warn: coherence::facture,
            learn: numbers::learn_from_facture,
            fill: numbers::fill_facture,
            keys: identity::of_facture,
            file_is_content: false,
            ..OPAQUE
        },
        Kind::Certificat => Rules {
            fields: schema::CERTIFICAT,
            recognised_by: &[&["typeCertificat"]],
            warn: coherence::certificat,
            fill: numbers::fill_certificat,
            ..OPAQUE
        },
        Kind::Document => Rules {
            fields: schema::DOCUMENT,
            recognised_by: &[&["typeFichier"]],
            warn: coherence::document,
            fill: numbers::fill_document,
            ..OPAQUE
        },
        Kind::Rupture => Rules {
            fields: schema::RUPTURE,
            recognised_by: &[&["rupture"]],
            sent_member: Some("rupture"),
            ..OPAQUE
        },
    }
}
