//! Keeps webhooks from being aimed at the network that the relay runs in.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const MAX_URL_BYTES: usize = 2_048;
const DNS_TIMEOUT: Duration = Duration::from_secs(3);

/// IANA's special-purpose blocks that are not globally reachable, multicast, and Azure's host agent.
const PRIVATE_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_private_v4(address.to_bits()),
        IpAddr::V6(address) => is_private_v6(address),
    }
}

fn is_private_v4(address: u32) -> bool {
    PRIVATE_V4.iter().any(|&(block, bits)| (address ^ Ipv4Addr::from(block).to_bits()) >> (32 - bits) == 0)
}

fn is_private_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_private_v4(u32::from(high) << 16 | u32::from(low))
        }
        // Teredo and other protocol assignments; documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => true,
        [first, ..] => !(0x2000..0x4000).contains(&first),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("leads to a private address, and the operator has not set webhooks.allow_private_targets")]
pub struct PrivateAddress;

type LookUp = Shared<BoxFuture<'static, Vec<SocketAddr>>>;

/// Refuses private addresses. As the HTTP client's resolver, it checks the addresses that each connection
/// really uses.
#[derive(Clone)]
pub struct AddressGuard {
    allows_private: bool,
    /// A DNS look-up blocks a thread, so concurrent look-ups of one name share one.
    under_way: Arc<Mutex<HashMap<String, LookUp>>>,
}

impl AddressGuard {
    pub fn new(allows_private: bool) -> Self {
        Self { allows_private, under_way: Arc::default() }
    }

    /// Validates a new hook's URL. A name that does not resolve yet passes, since each connection checks it
    /// again.
    pub async fn check(&self, text: &str) -> Result<Url, String> {
        if text.len() > MAX_URL_BYTES {
            return Err(format!("is longer than the limit of {MAX_URL_BYTES} bytes"));
        }
        let form = "must be like https://example.org/hook";
        let url = Url::parse(text).map_err(|fault| format!("{form}: {fault}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(form.to_owned());
        }
        if self.allows_private {
            return Ok(url);
        }
        let resolves_inward = match url.domain() {
            Some(name) => {
                matches!(tokio::time::timeout(DNS_TIMEOUT, self.addresses(name)).await, Ok(Err(_)))
            }
            None => false,
        };
        if resolves_inward || self.refuses_literal(&url) {
            Err(PrivateAddress.to_string())
        } else if url.scheme() == "http" {
            Err("must start with https://, since events hold personal data".to_owned())
        } else {
            Ok(url)
        }
    }

    /// Whether the URL's host is a refused IP address. The HTTP client does not pass those to its resolver.
    pub fn refuses_literal(&self, url: &Url) -> bool {
        match url.host() {
            Some(Host::Ipv4(address)) => self.refuses(address.into()),
            Some(Host::Ipv6(address)) => self.refuses(address.into()),
            Some(Host::Domain(_)) | None => false,
        }
    }

    fn refuses(&self, address: IpAddr) -> bool {
        !self.allows_private && is_private(address)
    }

    /// Resolves `name`, and fails if any of its addresses is refused. Empty if the name does not resolve.
    async fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, PrivateAddress> {
        let start = || {
            let (name, under_way) = (name.to_owned(), self.under_way.clone());
            let look_up = tokio::spawn(async move {
                let found = tokio::net::lookup_host((name.as_str(), 0)).await.map(Vec::from_iter);
                under_way.lock().remove(&name);
                found.unwrap_or_default()
            });
            look_up.map(Result::unwrap_or_default).boxed().shared()
        };
        let look_up = self.under_way.lock().entry(name.to_owned()).or_insert_with(start).clone();
        let addresses = look_up.await;
        if addresses.iter().any(|address| self.refuses(address.ip())) {
            Err(PrivateAddress)
        } else {
            Ok(addresses)
        }
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(guard.addresses(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::is_private;

    #[test]
    fn inward_addresses_are_private_in_every_form() {
        let addresses = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 127.8.8.8 169.254.169.254 172.16.0.1
            172.31.255.255 192.0.0.8 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1
            ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:c0a8:101::1 2001::1 2001:db8::1 fc00::1
            fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in addresses.split_whitespace() {
            assert!(is_private(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn their_public_neighbours_are_not() {
        let addresses = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
            192.169.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1 2001:200::1 2a01::1";
        for address in addresses.split_whitespace() {
            assert!(!is_private(address.parse().unwrap()), "{address}");
        }
    }
}
