//! Joining a job, the settings, and the choice of a BTL for each peer. Internal to Weft.

mod meeting;
mod modex;
mod network;
mod rails;
mod router;
pub mod settings;

use std::sync::Arc;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
pub use weft_btl_shm::VCIS;
use weft_btl_shm::{Host, Seats, Shm};
pub use weft_pmi::Job;
use weft_transport::{Error, Peer, Result, SpinPolicy};

pub use meeting::{Hold, Meeting, OtherJobs, Place};
pub use modex::Modex;
use network::{Context, Opening};
pub use router::Router;
pub use settings::Settings;

/// A rank that has joined its job.
pub struct Runtime {
    /// The rank's own endpoint.
    pub endpoint: Router,
    /// The endpoint for its service thread.
    pub service: Router,
    /// Its peers, and where they run.
    pub modex: Arc<Modex>,
    /// The jobs that it meets later.
    pub other_jobs: OtherJobs,
    /// How its waits should behave.
    pub spin_policy: SpinPolicy,
    /// The cores of its host, as all ranks there count them. They agree through shared memory, or not at all.
    pub cores: Option<usize>,
    /// Whether its host has cores for two threads of each rank, which could use [VCIs](Router::open_vci).
    pub suits_vcis: bool,
    /// What the environment asks for.
    pub settings: Settings,
}

impl Runtime {
    /// Opens this rank's endpoints and waits for every other rank to do so.
    pub fn start(job: &Arc<Job>) -> Result<Self> {
        weft_settings::freeze();
        let settings = Settings::from_env().map_err(Error::failed)?;
        if job.rank() == 0 {
            settings::strangers().for_each(|warning| job.say(&format!("warning: {warning}")));
        }
        let modex = Arc::new(Modex::new(job));
        let (peers, ranks) = (modex.peers(), job.size());
        let me = peers.me();
        let on_host: Vec<_> =
            peers.ranks().filter(|&peer| modex.host_of(peer) == modex.host_of(me)).collect();
        let cores = settings.cores.unwrap_or_else(|| job.cores());
        let dedicated = on_host.len() <= cores;
        // A rank always reaches itself through shared memory.
        let neighbours = if settings.btls.shm { &on_host[..] } else { &[me] };
        let neighbours: Vec<_> = neighbours.iter().map(|&peer| [peer, peers.service_of(peer)]).collect();

        // Shared memory and the network share their fences.
        let context = Context { modex: &modex, settings: &settings, neighbours: &neighbours };
        let opening = (neighbours.len() < ranks as usize).then(|| Opening::start(context)).transpose()?;
        let host = Arc::new(share_host(&modex, &neighbours, cores)?);
        let agreed_cores = settings.btls.shm.then(|| host.cores());
        let config = weft_btl_shm::Config {
            oversubscribed: !dedicated,
            single_copy: settings.single_copy,
            huge_pages: settings.huge_pages,
        };
        let seats = Seats::new(host.clone(), me);
        let own = Shm::open(host.clone(), me, config)?;
        let service = Shm::open(host, peers.service_of(me), config)?;
        let [own_network, service_network] = match opening {
            Some(opening) => opening.finish()?.map(Some),
            None => modex.fence().map(|()| [None, None])?,
        };

        if !dedicated {
            spread(on_host.partition_point(|&rank| rank < me));
        }

        if settings.verbose {
            job.say(&format!(
                "shm to {} of {ranks} ranks, itself included; {} ranks on {cores} cores",
                neighbours.len(),
                on_host.len()
            ));
        }
        Ok(Self {
            suits_vcis: cores >= 2 * on_host.len(),
            endpoint: Router::new(own, own_network, &modex),
            service: Router::new(service, service_network, &modex),
            other_jobs: OtherJobs::new(&modex, seats, neighbours, (on_host.len(), cores)),
            spin_policy: if dedicated { SpinPolicy::DEDICATED } else { SpinPolicy::OVERSUBSCRIBED },
            cores: agreed_cores,
            modex,
            settings,
        })
    }
}

/// Moves the rank that is `nth` on its host to the CPU whose turn that is, and leaves it free to move on.
/// Ranks that wake together pile up on some CPUs, and the kernel is slow to part those that keep yielding.
fn spread(nth: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let (mut cpus, mut own) = ((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)), CpuSet::new());
    cpus.nth(nth % allowed.count() as usize).into_iter().for_each(|cpu| own.set(cpu));
    if sched_setaffinity(None, &own).is_ok() {
        // It was allowed a moment ago; if it is not now, the kernel has chosen anew.
        let _ = sched_setaffinity(None, &allowed);
    }
}

/// Gives `neighbours` one file, made by the first of them. Every rank takes part, since it holds a fence.
fn share_host(modex: &Modex, neighbours: &[[Peer; 2]], cores: usize) -> Result<Host> {
    const KEY: &str = "shm";
    let (peers, first) = (modex.peers(), neighbours[0][0]);
    if first != peers.me() {
        modex.fence()?;
        return Host::join(&modex.lookup(peers.name(first).rank, KEY)?, neighbours.to_vec());
    }
    let mut host = Host::create(neighbours.to_vec(), cores)?;
    let listener = (neighbours.len() > 1).then(|| host.listen()).transpose()?;
    modex.publish(KEY, host.address())?;
    modex.fence()?;
    listener.map_or(Ok(()), |listener| host.admit(listener))?;
    Ok(host)
}
