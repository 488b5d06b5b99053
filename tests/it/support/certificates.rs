//! A certificate authority for one test.

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub certificate: Pem,
}

pub struct Identity {
    pub certificate: Pem,
    pub key: Pem,
}

pub struct Pem {
    pub text: String,
    file: PathBuf,
}

impl Pem {
    fn write(folder: &Path, text: String) -> Self {
        let file = folder.join(format!("{:x}.pem", rand::random::<u64>()));
        std::fs::write(&file, &text).unwrap();
        Self { text, file }
    }

    pub fn path(&self) -> &str {
        self.file.to_str().unwrap()
    }
}

impl Authority {
    pub fn new(folder: &Path) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { certificate: Pem::write(folder, issuer.pem()), issuer }
    }

    /// For a server or a client on 127.0.0.1.
    pub fn issue(&self) -> Identity {
        self.issue_for("127.0.0.1")
    }

    pub fn issue_for(&self, host: &str) -> Identity {
        let (key, folder) = (KeyPair::generate().unwrap(), self.certificate.file.parent().unwrap());
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity {
            certificate: Pem::write(folder, certificate),
            key: Pem::write(folder, key.serialize_pem()),
        }
    }
}
