//! The network that a user confines a job to.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// A range of IP addresses, written `10.1.0.0/16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    address: IpAddr,
    prefix: u32,
}

impl Subnet {
    /// Whether `address` is in the range. An IPv4 address may be in its IPv6 form, as in a GID.
    pub fn contains(self, address: IpAddr) -> bool {
        let common = match (self.address, address.to_canonical()) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.prefix
    }
}

impl FromStr for Subnet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .and_then(|(address, prefix)| {
                Some(Self { address: address.parse().ok()?, prefix: prefix.parse().ok()? })
            })
            .filter(|subnet| subnet.prefix <= if subnet.address.is_ipv4() { 32 } else { 128 })
            .ok_or("a subnet such as 10.1.0.0/16")
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subnets_parse_and_hold_their_addresses() {
        let holds = |net: &str, ip: &str| net.parse::<Subnet>().unwrap().contains(ip.parse().unwrap());
        assert!(holds("10.1.0.0/16", "10.1.9.9") && holds("10.1.0.0/16", "::ffff:10.1.9.9"));
        assert!(holds("fd00::/8", "fd12::1") && holds("0.0.0.0/0", "1.2.3.4"));
        assert!(!holds("10.1.0.0/16", "10.0.9.9") && !holds("0.0.0.0/0", "fe80::1"));
        for bad in ["eth0", "10.0.0.0", "10.0.0.0/33", "10.0.0/8", "::/129"] {
            assert!(bad.parse::<Subnet>().is_err(), "{bad}");
        }
    }
}
