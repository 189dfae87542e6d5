//! Creating and destroying objects, within the limits of the device and of the process.

use libc::{EBUSY, EINVAL, ENOMEM, EOPNOTSUPP};

use super::{ClientId, CompletionQueue, End, Entry, Network, Pair, Refusal, open_descriptor, require};
use crate::profile::Host;
use crate::ring::Ring;
use crate::sys::*;
use crate::wire::{Handle, Object, PairSetup, zeroed};

const PAGE: u64 = 4096;
const COMPLETION_BYTES: u64 = 64;
/// The numbers below this belong to the kernel.
const FIRST_PAIR: u32 = 0x40;

fn parents(object: Object) -> impl Iterator<Item = Handle> {
    let parents = match object {
        Object::Domain | Object::Channel { .. } => [None; 4],
        Object::Region { pd, .. } | Object::Address { pd, .. } | Object::Shared { pd, .. } => {
            [Some(pd), None, None, None]
        }
        Object::Completions { channel, .. } => [channel, None, None, None],
        Object::Pair(PairSetup { pd, send_cq, recv_cq, srq, .. }) => {
            [Some(pd), Some(send_cq), Some(recv_cq), srq]
        }
    };
    parents.into_iter().flatten()
}

impl Network {
    /// Checks an object against the device, and returns the bytes that it would pin.
    fn admit(&self, host: Host, object: Object) -> Result<u64, Refusal> {
        let (profile, nic) = (&self.profile, &self.nics[usize::from(host)]);
        Ok(match object {
            Object::Domain | Object::Channel { .. } => 0,
            Object::Address { route, .. } => self.check_route(host, &route).map(|()| 0)?,
            Object::Completions { entries, .. } => {
                u64::from(entries + 1).next_power_of_two() * COMPLETION_BYTES
            }
            Object::Region { address, len, iova, access, .. } => {
                let peers_write = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0;
                require(
                    !peers_write || access & IBV_ACCESS_LOCAL_WRITE != 0,
                    EINVAL,
                    "remote writes need local write access",
                )?;
                require(
                    access & IBV_ACCESS_ON_DEMAND == 0,
                    EOPNOTSUPP,
                    "the device has no paging on demand",
                )?;
                require(len > 0 && len < 1 << 56, EINVAL, "a region is empty or impossibly long")?;
                require(
                    address % PAGE == iova % PAGE,
                    EINVAL,
                    "a region's two addresses differ within the page",
                )?;
                require(nic.regions < profile.max_mr, ENOMEM, "the device has no memory region left")?;
                address % PAGE + len
            }
            Object::Shared { attr, .. } => {
                require(profile.max_srq > 0, EOPNOTSUPP, "the device has no shared receive queues")?;
                let fits = (1..=profile.max_srq_wr).contains(&attr.max_wr) && attr.max_sge <= profile.max_sge;
                require(fits, EINVAL, "a shared receive queue is larger than the device allows")?;
                require(
                    nic.shared_queues < profile.max_srq,
                    ENOMEM,
                    "the device has no shared receive queue left",
                )?;
                (16 * u64::from(1 + attr.max_sge) * u64::from(attr.max_wr + 1)).next_power_of_two()
            }
            Object::Pair(PairSetup { kind, cap, .. }) => {
                require(
                    matches!(kind, IBV_QPT_RC | IBV_QPT_UD),
                    EOPNOTSUPP,
                    "a queue pair is neither RC nor UD",
                )?;
                let fits = cap.max_send_wr.max(cap.max_recv_wr) <= profile.max_qp_wr
                    && cap.max_send_sge.max(cap.max_recv_sge) <= profile.max_sge;
                require(fits, EINVAL, "a queue pair is larger than the device allows")?;
                require(
                    cap.max_inline_data <= profile.max_inline,
                    EINVAL,
                    "the inline size is more than the device allows",
                )?;
                require(
                    nic.pairs.len() < profile.max_qp as usize,
                    ENOMEM,
                    "the device has no queue pair left",
                )?;
                profile.queue_bytes(&cap)
            }
        }
        .next_multiple_of(PAGE))
    }

    pub(super) fn create(&mut self, client: ClientId, object: Object) -> Result<Handle, Refusal> {
        let (pid, host, memlock) =
            (self.clients[&client].pid, self.clients[&client].host, self.clients[&client].memlock);
        let is_own = |parent| self.objects.get(&parent).is_some_and(|entry| entry.client == client);
        require(parents(object).all(is_own), EINVAL, "an object is made from one of another context")?;
        // The kernel counts a page once for each region that holds it.
        let pinned = self.admit(host, object)?;
        require(self.counters(client).pinned + pinned <= memlock, ENOMEM, "the memlock limit is reached")?;

        self.last_handle += 1;
        let (handle, nic) = (self.last_handle, &mut self.nics[usize::from(host)]);
        let counters = self.report.processes.entry(pid).or_default();
        match object {
            Object::Domain | Object::Address { .. } => {}
            Object::Region { .. } => {
                (nic.regions, counters.registrations) = (nic.regions + 1, counters.registrations + 1)
            }
            Object::Shared { .. } => nic.shared_queues += 1,
            Object::Channel { pipe } => {
                drop(self.channels.insert(handle, open_descriptor(pid, pipe, false)?))
            }
            Object::Completions { entries, channel, ring } => {
                let ring = Ring::map(&open_descriptor(pid, ring, true)?, entries);
                let ring = ring.map_err(|_| (ENOMEM, "the fabric cannot map a completion queue"))?;
                self.completion_queues.insert(handle, CompletionQueue { ring, channel });
            }
            Object::Pair(setup) => {
                let number = nic.free_numbers.pop().unwrap_or(FIRST_PAIR + nic.pairs.len() as u32);
                nic.pairs.insert(number, handle);
                // SAFETY: it is a C structure.
                let attr = ibv_qp_attr { cap: setup.cap, ..unsafe { zeroed() } };
                let end = End { handle, pid, host, number, setup, attr, resets: 0 };
                let (unsent, unacknowledged, unplaced) = Default::default();
                self.pairs.insert(
                    handle,
                    Pair {
                        end,
                        unsent,
                        unacknowledged,
                        unplaced,
                        oldest_unreported: None,
                        has_received: false,
                        is_spent: false,
                    },
                );
                (counters.pairs, counters.pairs_made) = (counters.pairs + 1, counters.pairs_made + 1);
                counters.most_pairs = counters.most_pairs.max(counters.pairs);
            }
        }
        counters.pinned += pinned;
        counters.most_pinned = counters.most_pinned.max(counters.pinned);
        parents(object)
            .for_each(|parent| self.objects.get_mut(&parent).expect("checked above").children += 1);
        self.objects.insert(handle, Entry { client, object, children: 0, pinned });
        Ok(handle)
    }

    /// Whatever a pair has yet to send is lost.
    pub(super) fn destroy(&mut self, handle: Handle) -> Result<(), Refusal> {
        require(
            self.objects[&handle].children == 0,
            EBUSY,
            "an object is destroyed before those made from it",
        )?;
        let Entry { client, object, pinned, .. } = self.objects.remove(&handle).expect("just read");
        parents(object).for_each(|parent| {
            self.objects.get_mut(&parent).expect("it outlives its children").children -= 1
        });
        self.counters(client).pinned -= pinned;
        let host = usize::from(self.clients[&client].host);
        match object {
            Object::Domain | Object::Address { .. } => {}
            Object::Region { .. } => {
                // The command's answer crosses the bus behind every write that the NIC has accepted.
                let pairs: Vec<_> = self.nics[host].pairs.values().copied().collect();
                pairs.into_iter().for_each(|qp| self.place_writes(qp));
                self.nics[host].regions -= 1;
            }
            Object::Shared { .. } => self.nics[host].shared_queues -= 1,
            Object::Channel { .. } => drop(self.channels.remove(&handle)),
            Object::Completions { .. } => drop(self.completion_queues.remove(&handle)),
            Object::Pair(_) => {
                self.place_writes(handle);
                let number = self.pairs.remove(&handle).expect("a live pair").end.number;
                self.nics[host].pairs.remove(&number);
                self.nics[host].free_numbers.push(number);
                self.counters(client).pairs -= 1;
            }
        }
        self.receive_queues.remove(&handle);
        Ok(())
    }

    /// Frees what a context held, when it is closed or its process ends.
    pub fn close(&mut self, client: ClientId) {
        let own = self.objects.iter().rev().filter(|(_, entry)| entry.client == client);
        for handle in own.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            self.destroy(handle).expect("children are younger than their parents");
        }
        self.clients.remove(&client);
    }
}
