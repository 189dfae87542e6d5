//! The modex: what ranks tell each other through the launcher, and where each peer runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use weft_btl_ofi::Provider;
use weft_pmi::Job;
use weft_transport::{Error, JobId, Name, Peer, Peers, Result, Role};

/// The key under which the leader of a host publishes the host's name.
const HOSTNAME: &str = "hostname";

/// A BTL whose endpoints have addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum NetworkBtl {
    Verbs,
    Ofi,
}

/// Where a rank of another job runs.
pub(crate) struct Foreigner {
    pub host: u32,
    pub hostname: String,
    /// Whether that is this rank's host.
    pub is_near: bool,
}

/// What has been learnt in meetings with other jobs, and not from the launcher.
#[derive(Default)]
struct Traded {
    /// By main endpoint.
    foreigners: FxHashMap<Peer, Foreigner>,
    addresses: FxHashMap<(NetworkBtl, Peer), Vec<u8>>,
}

/// The process's table of peers, with the launcher that knows about them. Any thread may use it.
pub struct Modex {
    job: Arc<Job>,
    peers: Arc<Peers>,
    /// By host: its lowest rank, which publishes what holds for the whole host.
    leaders: Vec<u32>,
    traded: Mutex<Traded>,
}

impl Modex {
    pub(crate) fn new(job: &Arc<Job>) -> Self {
        let mut leaders = Vec::new();
        for rank in 0..job.size() {
            // Hosts are numbered in the order of their lowest ranks.
            if job.host_of(rank) as usize == leaders.len() {
                leaders.push(rank);
            }
        }
        let peers = Arc::new(Peers::new(JobId::of(job.name()), job.size(), job.rank()));
        Self { job: job.clone(), peers, leaders, traded: Mutex::default() }
    }

    /// The table of peers.
    #[inline]
    pub fn peers(&self) -> &Arc<Peers> {
        &self.peers
    }

    /// The number of the host that `peer` runs on. A host has one for each job, as it has a file of shared memory.
    pub fn host_of(&self, peer: Peer) -> u32 {
        match self.peers.is_own(peer) {
            true => self.job.host_of(self.peers.name(peer).rank),
            false => self.with_foreigner(peer, |foreigner| foreigner.host).expect("its group holds its job"),
        }
    }

    /// Whether `peer` runs on this rank's host, whatever its job.
    pub fn shares_host(&self, peer: Peer) -> bool {
        match self.peers.is_own(peer) {
            true => self.host_of(peer) == self.host_of(self.peers.me()),
            false => self.with_foreigner(peer, |foreigner| foreigner.is_near) == Some(true),
        }
    }

    /// The message of `error`, with the rank and the host of the peer that it is about.
    #[cold]
    pub fn explain(&self, error: &Error) -> String {
        error.explain(|peer| {
            let rank = self.peers.name(peer).rank;
            if self.peers.is_own(peer) {
                return self.describe(rank);
            }
            let host = self.with_foreigner(peer, |foreigner| format!(" ({})", foreigner.hostname));
            format!("rank {rank}{} of another job", host.unwrap_or_default())
        })
    }

    fn traded(&self) -> MutexGuard<'_, Traded> {
        self.traded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_foreigner<R>(&self, peer: Peer, read: impl FnOnce(&Foreigner) -> R) -> Option<R> {
        let main = self.peers.peer(Name { role: Role::Main, ..self.peers.name(peer) })?;
        self.traded().foreigners.get(&main).map(read)
    }

    pub(crate) fn add_foreigner(&self, peer: Peer, foreigner: Foreigner) {
        self.traded().foreigners.insert(peer, foreigner);
    }

    /// Forgets a rank of another job, and its addresses.
    pub(crate) fn remove_foreigner(&self, peer: Peer) {
        let (service, mut traded) = (self.peers.service_of(peer), self.traded());
        traded.foreigners.remove(&peer);
        for btl in [NetworkBtl::Verbs, NetworkBtl::Ofi] {
            traded.addresses.remove(&(btl, peer));
            traded.addresses.remove(&(btl, service));
        }
    }

    pub(crate) fn add_address(&self, btl: NetworkBtl, endpoint: Peer, address: Vec<u8>) {
        self.traded().addresses.insert((btl, endpoint), address);
    }

    /// The address that `endpoint` has given in a meeting.
    pub(crate) fn traded_address(&self, btl: NetworkBtl, endpoint: Peer) -> Result<Vec<u8>> {
        let address = self.traded().addresses.get(&(btl, endpoint)).cloned();
        address.ok_or_else(|| Error::about("", endpoint, " is not on this network"))
    }

    /// How to name `rank` in a message: `rank 3 (node1)`.
    pub(crate) fn describe(&self, rank: u32) -> String {
        let host = self.job.host_of(rank);
        if host == self.job.host_of(self.job.rank()) {
            return format!("rank {rank} ({})", self.job.hostname());
        }
        match self.lookup(self.leaders[host as usize], HOSTNAME) {
            Ok(name) => format!("rank {rank} ({})", String::from_utf8_lossy(&name)),
            Err(_) => format!("rank {rank}"),
        }
    }

    /// Takes loopback out of `providers` if this job, though on one host, may spawn on others, and has a choice.
    pub(crate) fn fit_for_spawns(&self, mut providers: Vec<Provider>) -> Vec<Provider> {
        if self.leaders.len() == 1
            && self.job.may_spawn_elsewhere()
            && !providers.iter().all(Provider::is_loopback)
        {
            providers.retain(|provider| !provider.is_loopback());
        }
        providers
    }

    /// Ends the job with a BTL's error.
    #[cold]
    pub fn give_up(&self, why: &Error) -> ! {
        self.job.give_up(&self.explain(why))
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The lowest rank of this host.
    pub(crate) fn leader(&self) -> u32 {
        self.leaders[self.job.host_of(self.job.rank()) as usize]
    }

    /// Whether this rank is that one.
    pub(crate) fn is_leader(&self) -> bool {
        self.leader() == self.job.rank()
    }

    /// Lets the ranks of other hosts name this one in their messages.
    pub(crate) fn publish_hostname(&self) -> Result<()> {
        if self.is_leader() { self.publish(HOSTNAME, self.job.hostname().as_bytes()) } else { Ok(()) }
    }

    pub(crate) fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        self.job.publish(key, value).map_err(Error::failed)
    }

    pub(crate) fn fence(&self) -> Result<()> {
        self.job.fence().map_err(Error::failed)
    }

    /// `None` if `rank` has published nothing under `key`.
    pub(crate) fn try_lookup(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        match self.job.lookup(rank, key) {
            Err(weft_pmi::Error::NotPublished { .. }) => Ok(None),
            value => value.map(Some).map_err(Error::failed),
        }
    }

    pub(crate) fn lookup(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.job.lookup(rank, key).map_err(Error::failed)
    }
}
