//! The BTLs that reach other hosts, and how a job settles on them.
//!
//! Two ranks use verbs if both have a port and the ports can be on one network. If that leaves any
//! pair out, every rank opens libfabric too, with one provider for the whole job. Rank 0 makes both
//! decisions, so all ranks agree and each reads only one answer.

mod btl;
mod survey;

use std::sync::Arc;

pub use btl::Network;
use survey::{Coverage, Port, Verdict};
use weft_btl_ofi::{Choice, Fabric, Offer, Ofi, Providers};
use weft_btl_verbs::{Device, Verbs};
use weft_nic::{Setup, blames_memlock};
use weft_pmi::{Job, MAX_VALUE};
use weft_transport::{Directory, Error, Peer, Result};

use crate::Settings;

/// The cards of one BTL, under the keys of a rank's own endpoint and of its service endpoint.
struct Cards {
    job: Arc<Job>,
    keys: [&'static str; 2],
}

const LEFT_OUT: &str = "WEFT_BTL leaves verbs out";
const VERBS_CARDS: [&str; 2] = ["verbs", "verbs-service"];
const OFI_CARDS: [&str; 2] = ["ofi", "ofi-service"];

impl Directory for Cards {
    fn card(&self, peer: Peer) -> Result<Vec<u8>> {
        let ranks = self.job.size();
        self.job.lookup(peer.0 % ranks, self.keys[usize::from(peer.0 >= ranks)]).map_err(Error::failed)
    }

    fn describe(&self, peer: Peer) -> String {
        describe(&self.job, peer.0 % self.job.size())
    }
}

fn describe(job: &Job, rank: u32) -> String {
    match job.lookup(rank, "hostname") {
        Ok(host) => format!("rank {rank} ({})", String::from_utf8_lossy(&host)),
        Err(_) => format!("rank {rank}"),
    }
}

fn publish(job: &Job, key: &str, value: &[u8]) -> Result<()> {
    job.publish(key, value).map_err(Error::failed)
}

fn lookup_text(job: &Job, rank: u32, key: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&job.lookup(rank, key).map_err(Error::failed)?).into_owned())
}

/// Has rank 0 `decide` from what all have published, and tells every rank the answer.
fn decided(job: &Job, key: &str, decide: impl FnOnce() -> Result<String>) -> Result<String> {
    job.fence().map_err(Error::failed)?;
    if job.rank() == 0 {
        publish(job, key, decide()?.as_bytes())?;
    }
    job.fence().map_err(Error::failed)?;
    lookup_text(job, 0, key)
}

/// Opens a rank's two endpoints of one BTL, and publishes their cards.
fn open_both<B>(
    job: &Arc<Job>,
    settings: &Settings,
    keys: [&'static str; 2],
    open: impl Fn(Setup) -> Result<B>,
    card: impl Fn(&B) -> Vec<u8>,
) -> Result<[B; 2]> {
    let (me, ranks, directory) = (Peer(job.rank()), job.size(), Arc::new(Cards { job: job.clone(), keys }));
    let setup =
        |me| Setup { me, ranks, directory: directory.clone(), connect_timeout: settings.connect_timeout };
    let both = [open(setup(me))?, open(setup(me.service(ranks)))?];
    keys.iter().zip(&both).try_for_each(|(key, btl)| publish(job, key, &card(btl)))?;
    Ok(both)
}

/// Opens this rank's own endpoint and its service endpoint, for the ranks that are not `neighbours`.
/// Every rank of the job takes part. They may be used after the next fence.
pub fn open(job: &Arc<Job>, settings: &Settings, neighbours: &[Peer]) -> Result<[Network; 2]> {
    let btls = settings.btls;
    if !btls.verbs && !btls.ofi {
        return Err(Error::failed(
            "WEFT_BTL=shm cannot reach the job's other hosts; add verbs or ofi to it, or unset it",
        ));
    }
    publish(job, "hostname", job.hostname().as_bytes())?;
    let verbs = match open_verbs(job, settings) {
        Err(why) if btls.named && btls.verbs => return Err(named("verbs", why)),
        verbs => verbs,
    };
    let port = match &verbs {
        Ok((device, _)) => Port::Up(device.address()),
        Err(why) if btls.verbs && Device::is_present() => Port::Faulty(why.to_string()),
        Err(_) => Port::Absent,
    };
    publish(job, "port", &port.encode(btls))?;
    let verdict = decided(job, "verdict", || {
        let ports = (0..job.size()).map(|rank| Port::of(job, rank, btls)).collect::<Result<Vec<_>>>()?;
        Ok(Verdict::on(&ports, |rank| describe(job, rank)).encode())
    })?;
    let Verdict { coverage, why } = Verdict::decode(&verdict);
    let why = if btls.verbs { &why } else { LEFT_OUT };

    // A limit that is too low for verbs is too low for any other NIC.
    let may_pin = !verbs.as_ref().is_err_and(blames_memlock);
    let needed = coverage != Coverage::All;
    let ofi = match (btls.ofi, btls.named) {
        // A BTL that was named must start, even if it is not needed.
        (true, true) => Some(open_ofi(job, settings, may_pin).map_err(|cause| named("ofi", cause))?),
        _ if !needed => None,
        (true, false) => Some(open_ofi(job, settings, may_pin).map_err(|cause| {
            Error::failed(format_args!("no BTL reaches the other hosts. verbs: {why}. ofi: {cause}"))
        })?),
        (false, _) => {
            return Err(Error::failed(format_args!("WEFT_BTL allows only verbs between hosts, but {why}")));
        }
    };
    let (device, [own_verbs, service_verbs]) = split(verbs.ok());
    let (fabric, [own_ofi, service_ofi]) = split(ofi.filter(|_| needed));
    let address = device.as_ref().map(|device| device.address());
    let mut own = Network::new(own_verbs, own_ofi, address, job, btls);

    let over_tcp = fabric.as_ref().is_some_and(|fabric| fabric.offer().is_tcp());
    if job.rank() == 0 && over_tcp && coverage == Coverage::Part && !btls.named {
        eprintln!("weft: warning: falling back from RDMA to TCP: {why}. WEFT_BTL=shm,ofi silences this");
    }
    if settings.verbose {
        let far = (0..job.size()).map(Peer).filter(|peer| neighbours.binary_search(peer).is_err());
        let (by_verbs, by_ofi): (Vec<_>, Vec<_>) = far.partition(|&peer| own.uses_verbs(peer));
        if let Some(device) = device {
            explain(job, "verbs", &by_verbs, format_args!("on {device}"));
        }
        if let Some(fabric) = fabric {
            explain(job, "ofi", &by_ofi, format_args!("with {}, because {why}", fabric.offer()));
        }
    }
    Ok([own, Network::new(service_verbs, service_ofi, address, job, btls)])
}

fn split<Shared, B>(opened: Option<(Shared, [B; 2])>) -> (Option<Shared>, [Option<B>; 2]) {
    opened.map_or((None, [None, None]), |(shared, both)| (Some(shared), both.map(Some)))
}

fn explain(job: &Job, btl: &str, peers: &[Peer], how: std::fmt::Arguments) {
    let (rank, host, ranks) = (job.rank(), job.hostname(), job.size());
    // One write, so that the lines of ranks do not mix.
    let line = format!("weft: rank {rank} ({host}): {btl} to {} of {ranks} ranks, {how}\n", peers.len());
    eprint!("{line}");
}

fn named(btl: &str, why: Error) -> Error {
    Error::failed(format_args!("WEFT_BTL names {btl}, which cannot start: {why}"))
}

fn open_verbs(job: &Arc<Job>, settings: &Settings) -> Result<(Arc<Device>, [Verbs; 2])> {
    if !settings.btls.verbs {
        return Err(Error::refused(LEFT_OUT));
    }
    let device = Device::open(&settings.network)?;
    let both = open_both(job, settings, VERBS_CARDS, |setup| Verbs::open(&device, setup), Verbs::card)?;
    Ok((device, both))
}

fn open_ofi(job: &Arc<Job>, settings: &Settings, may_pin: bool) -> Result<(Arc<Fabric>, [Ofi; 2])> {
    let providers = Providers::find(2 * job.size() as usize, settings.network.subnet)?;
    // Hosts count in the order of their lowest ranks, which speak for them.
    let mut speakers = Vec::new();
    for rank in 0..job.size() {
        if job.host_of(rank) as usize == speakers.len() {
            speakers.push(rank);
        }
    }
    if speakers.contains(&job.rank()) {
        let offers = providers.offers().iter().filter(|offer| may_pin || offer.is_tcp());
        publish(job, "offers", &list(offers))?;
    }
    let choice = decided(job, "provider", || {
        let offers =
            |&rank| Ok(lookup_text(job, rank, "offers")?.lines().filter_map(Offer::decode).collect());
        let choice = Choice::agree(&speakers.iter().map(offers).collect::<Result<Vec<_>>>()?);
        let choice = choice.ok_or_else(|| {
            Error::failed("the hosts have no provider in common; compare fi_info -l on each")
        })?;
        Ok(format!("{}\t{}", choice.provider, choice.network))
    })?;
    let (provider, network) = choice.split_once('\t').unwrap_or_default();
    let fabric = providers.open(&Choice { provider: provider.into(), network: network.into() })?;
    let both = open_both(job, settings, OFI_CARDS, |setup| Ofi::open(&fabric, setup), Ofi::card)?;
    Ok((fabric, both))
}

/// The offers as lines, in order. Each provider gets an equal share of what can be published.
fn list<'a>(offers: impl Iterator<Item = &'a Offer> + Clone) -> Vec<u8> {
    let mut used: std::collections::HashMap<_, usize> =
        offers.clone().map(|offer| (&offer.provider, 0)).collect();
    let share = MAX_VALUE / used.len().max(1);
    let lines = offers.map(|offer| (offer, offer.encode() + "\n")).filter(|(offer, line)| {
        let used = used.entry(&offer.provider).or_default();
        *used += line.len();
        *used <= share
    });
    lines.flat_map(|(_, line)| line.into_bytes()).collect()
}
