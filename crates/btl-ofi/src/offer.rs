//! What each host offers, and the choice among it that suits them all. No I/O.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

/// Providers that cannot leave a host, that are for debugging, or that need a setup of their own.
const UNSUITED: [&str; 7] = ["shm", "sm2", "sockets", "udp", "ofi_rxd", "ofi_mrail", "lnx"];
/// The providers over TCP, best first. Every other comes before them.
const TCP: [&str; 4] = ["tcp", "tcp;ofi_rxm", "net", "net;ofi_rxm"];

/// One way for a host to use libfabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// With its layers: `verbs;ofi_rxm`.
    pub provider: String,
    /// The name of the network, which for TCP is the subnet.
    pub network: String,
    /// The device or interface.
    pub domain: String,
    /// Its address, if that is an IP address.
    pub ip: Option<IpAddr>,
}

impl Offer {
    pub(crate) fn is_suited(&self) -> bool {
        // A link-local address holds the number of an interface, which differs from host to host.
        let link_local = matches!(self.ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local());
        !link_local && !self.provider.split(';').any(|layer| UNSUITED.contains(&layer))
    }

    /// Lower is better.
    pub(crate) fn rank(&self) -> Option<usize> {
        TCP.iter().position(|&tcp| tcp == self.provider)
    }

    /// Whether it is plain TCP.
    pub fn is_tcp(&self) -> bool {
        self.rank().is_some()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.ip.is_some_and(|ip| ip.is_loopback())
    }

    /// One line, for another rank to [decode](Self::decode).
    pub fn encode(&self) -> String {
        let ip = self.ip.map(|ip| ip.to_string()).unwrap_or_default();
        [&*self.provider, &self.network, &self.domain, &ip].join("\t")
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(line: &str) -> Option<Self> {
        let [provider, network, domain, ip] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            provider: provider.into(),
            network: network.into(),
            domain: domain.into(),
            ip: ip.parse().ok(),
        })
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "provider {} on {}", self.provider, self.domain)?;
        self.ip.map_or(Ok(()), |ip| write!(f, " ({ip})"))
    }
}

/// The provider of a whole job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// As in [`Offer::provider`].
    pub provider: String,
    /// The network that all hosts are on. Empty if there is none, and routers must join them.
    pub network: String,
}

impl Choice {
    /// The best provider that every host has, given each host's offers with the best first.
    pub fn agree(hosts: &[Vec<Offer>]) -> Option<Self> {
        let first = hosts.first()?;
        let everywhere =
            |offer: &&Offer| hosts.iter().all(|host| host.iter().any(|o| o.provider == offer.provider));
        let provider = &first.iter().find(everywhere)?.provider;
        let on = |network: &str| Self { provider: provider.clone(), network: network.into() };
        // The bridge of a container engine has one subnet, and one address, on every host.
        let joins_all = |choice: &Self| {
            let mut seen = HashSet::new();
            hosts
                .iter()
                .all(|host| choice.among(host).is_some_and(|offer| offer.ip.is_none_or(|ip| seen.insert(ip))))
        };
        let mut ours: Vec<_> = first.iter().filter(|offer| offer.provider == *provider).collect();
        // A job on one host need not listen to the network.
        ours.sort_by_key(|offer| !offer.is_loopback());
        Some(ours.iter().map(|offer| on(&offer.network)).find(joins_all).unwrap_or_else(|| on("")))
    }

    fn among<'a>(&self, offers: &'a [Offer]) -> Option<&'a Offer> {
        offers.iter().find(|offer| offer.provider == self.provider && offer.network == self.network)
    }

    /// The offer that a host uses. `gateway` is the interface of its default route.
    pub(crate) fn pick<'a>(&self, offers: &'a [Offer], gateway: Option<&str>) -> Option<&'a Offer> {
        let routed = offers.iter().filter(|offer| offer.provider == self.provider);
        self.among(offers)
            .or_else(|| routed.min_by_key(|offer| (Some(&*offer.domain) != gateway, offer.is_loopback())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(offers: &[&str]) -> Vec<Offer> {
        offers.iter().map(|line| Offer::decode(&line.replace(' ', "\t")).unwrap()).collect()
    }

    fn domains(hosts: &[Vec<Offer>]) -> Option<Vec<&str>> {
        let choice = Choice::agree(hosts)?;
        hosts.iter().map(|host| Some(&*choice.pick(host, Some("wan"))?.domain)).collect()
    }

    const LOOPBACK: &str = "tcp 127.0.0.1/32 lo 127.0.0.1";
    const BRIDGE: &str = "tcp 172.17.0.0/16 docker0 172.17.0.1";

    #[test]
    fn hosts_agree_on_what_all_have() {
        let fast = |n| {
            host(&[
                &format!("verbs;ofi_rxm IB mlx5_0 10.9.0.{n}"),
                BRIDGE,
                &format!("tcp 10.0.0.0/8 eth0 10.0.0.{n}"),
                LOOPBACK,
            ])
        };
        let plain = host(&[BRIDGE, "tcp 10.0.0.0/8 eno1 10.0.0.3", LOOPBACK]);
        assert_eq!(domains(&[fast(1), fast(2)]), Some(vec!["mlx5_0"; 2]));
        assert_eq!(domains(&[fast(1), plain.clone()]), Some(vec!["eth0", "eno1"]));
        assert_eq!(domains(std::slice::from_ref(&plain)), Some(vec!["lo"]));
        assert_eq!(domains(&[plain, host(&["cxi cxi cxi0 "])]), None);
    }

    #[test]
    fn hosts_on_different_subnets_use_their_default_routes() {
        let hosts = [1, 2].map(|n| host(&[BRIDGE, &format!("tcp 10.{n}.0.0/16 wan 10.{n}.0.1"), LOOPBACK]));
        assert_eq!(domains(&hosts), Some(vec!["wan"; 2]));
    }

    #[test]
    fn offers_survive_the_trip_and_unsuited_ones_are_known() {
        let offers =
            host(&[BRIDGE, "efa efa rdmap0 ", "udp;ofi_rxd x eth0 10.0.0.1", "tcp fe80::/64 eth0 fe80::1"]);
        assert!(offers.iter().all(|offer| Offer::decode(&offer.encode()).as_ref() == Some(offer)));
        assert_eq!(offers.iter().map(Offer::is_suited).collect::<Vec<_>>(), [true, true, false, false]);
    }
}
