//! Tells whether `base_url` leads to the API, by reads that carry no CFA's key.

use super::{
    Caller, Opco, Read, ReadError, SlotSource, Status, health::lacks_route, probe::Symptom,
    transport::HttpReply,
};

/// A 404 to one of these cannot be about a record, since they name none.
const LISTS: [Read; 3] = [Read::DossierStatesV2, Read::DossierStatesV1, Read::InvoiceStates];
const MAY_BE_MISSING: [Read; 2] = [Read::Status, Read::CfaKeyInfo];

/// A check belongs to no lane, and makes three reads at most.
struct NoLimit;

impl SlotSource for NoLimit {
    type Slot = ();

    async fn next(&self) -> Option<()> {
        Some(())
    }
}

impl Opco {
    /// Says what showed that the API is at `base_url`. The error says what each read met instead.
    pub async fn check_base_url(&self) -> anyhow::Result<String> {
        let offered = |read: &Read| self.offers_read(*read);
        let record_reads = [Read::DossierList, Read::DossierV2, Read::DossierV1];
        let list = LISTS.into_iter().chain(record_reads).find(offered);
        let reads = [Some(Read::Status), list, Some(Read::CfaKeyInfo)].into_iter().flatten().filter(offered);
        let reads = Vec::from_iter(reads);
        let caller = Caller { api_key: &"".into(), slots: &NoLimit };

        let (mut faults, mut missing) = (Vec::new(), 0);
        for &read in &reads {
            let path = read.path();
            let (bearer, reply) = match self.get_once(&caller, read, &[]).await {
                Ok((bearer, Ok(reply))) => (bearer, reply),
                Ok((_, Err(error))) => {
                    faults.push(format!("{path}: {error}"));
                    continue;
                }
                Err(ReadError::Token(error)) => return Err(error.into()),
                Err(error) => return Err(anyhow::Error::new(error).context(path)),
            };
            let code = reply.status.as_u16();
            let status = Some(&reply)
                .filter(|reply| read == Read::Status && reply.status.is_success())
                .and_then(|reply| Status::read(reply, &self.mask(&bearer, caller.api_key)).ok());
            match (status, fault_in(&reply)) {
                (Some(status), _) if status.is_down() => anyhow::bail!("{path} says that the OPCO is down"),
                (Some(_), _) | (None, None) => return Ok(format!("{path} answered {code} with no CFA key")),
                (None, Some(fault)) => faults.push(format!("{path} answered {code}{fault}")),
            }
            missing += usize::from(lacks_route(&reply));
        }

        let is_all_missing = missing == reads.len();
        if is_all_missing && reads.iter().all(|&read| read == Read::Status) {
            return Ok("base_url is not checked, since this OPCO has no read".to_owned());
        }
        let advice = if !is_all_missing {
            "is wrong, or the OPCO is down"
        } else if reads.iter().all(|read| MAY_BE_MISSING.contains(read)) {
            "is wrong, or the OPCO has no read and needs `reads = []`"
        } else {
            "is wrong"
        };
        anyhow::bail!("base_url {} {advice}: {}", self.settings.base_url, faults.join("; "))
    }
}

/// Why the reply is not that of a working API, as words to follow its status. A refusal is the API's.
fn fault_in(reply: &HttpReply) -> Option<&'static str> {
    match Symptom::of(reply)? {
        _ if reply.status.is_redirection() => Some(", a redirect"),
        _ if reply.is_page() => Some(" with a page, not JSON"),
        Symptom::NoSuchRoute | Symptom::Failure => Some(""),
        Symptom::TroubleMessage => Some(" with a message of trouble"),
        Symptom::ErrorStatus => None,
    }
}
