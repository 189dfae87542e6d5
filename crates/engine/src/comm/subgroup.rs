//! Making a communicator where no existing one has just its members: for a subgroup, or between two groups.

use weft_pml::Context;
use weft_transport::{Name, Peer};

use super::{Channel, Comm, Plane};
use crate::dynamic::Side;
use crate::{Engine, Group, Result, ensure, error};

impl Channel<'_> {
    fn create(self, group: &Group) -> Option<Comm> {
        group.rank_of(self.engine.me())?;
        let context = self.broadcast(group, 0, || vec![self.engine.propose_for_program().0])[0];
        Some(Comm::new(self.engine, Context(context), group.clone(), None))
    }

    /// The leaders swap their groups on the channel that `across` gives, and each tells its own on
    /// this one. An empty list says that the leader's arguments were wrong.
    fn create_intercomm(
        self,
        group: &Group,
        leader: i32,
        across: impl FnOnce() -> Result<(Self, Peer)>,
    ) -> Result<Comm> {
        group.member(leader, "local_leader")?;
        let (mut refusal, mut link) = (None, None);
        let words = self.broadcast(group, leader as usize, || {
            let Ok((channel, peer)) = across().map_err(|error| refusal = Some(error)) else {
                return Vec::new();
            };
            let proposal = self.engine.propose_for_program().0;
            let ours: Vec<_> = [proposal]
                .into_iter()
                .chain(group.iter().map(|peer| self.engine.peers().name(peer).to_bits()))
                .collect();
            link = Some((channel, peer));
            let mut theirs = channel.swap(peer, ours);
            theirs[0] = theirs[0].max(proposal);
            theirs
        });
        let Some((&context, names)) = words.split_first() else {
            return Err(
                refusal.unwrap_or_else(|| error!(Arg, "the arguments of local_leader were not valid"))
            );
        };
        let own_job = self.engine.peers().name(self.engine.me()).job;
        if group.has_foreigners() || names.iter().any(|&name| Name::from_bits(name).job != own_job) {
            let (channel, peer) = link.unwrap_or((self, self.engine.me()));
            let side = Side { channel: self, group, leader: leader as usize };
            return side.meet(&|ours| Ok(channel.swap(peer, ours)));
        }
        let peers: Option<Vec<_>> =
            names.iter().map(|&name| self.engine.peers().peer(Name::from_bits(name))).collect();
        let remote = Group::new(
            peers.ok_or_else(|| error!(Comm, "the remote group has ranks that the job does not"))?,
        );
        ensure!(remote.intersection(group).size() == 0, Comm, "the two groups must have no rank in common");
        Ok(Comm::new(self.engine, Context(context), group.clone(), Some(remote)))
    }
}

impl Comm {
    pub(crate) fn channel<'a>(&self, engine: &'a Engine, plane: Plane, tag: i32) -> Result<Channel<'a>> {
        ensure!(tag >= 0, Tag, "tag is {tag}, and must not be negative");
        Ok(Channel { engine, context: plane.of(self.context()), tag: tag as u32 })
    }

    /// The communicator of `group`, a part of this one. Only its members need call.
    pub fn create_group(&self, engine: &Engine, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.require_intra()?;
        ensure!(group.is_within(&self.group), Group, "group has ranks that are not in the communicator");
        Ok(self.channel(engine, Plane::Subgroups, tag)?.create(group).map(|comm| self.in_same_session(comm)))
    }

    /// The communicator of `group`, whose members all pass the same `name`.
    pub fn from_group(engine: &Engine, group: &Group, name: &[u8]) -> Option<Self> {
        Channel::named(engine, Plane::Subgroups, name).create(group)
    }

    /// An intercommunicator with another group. Only the leader evaluates `peer_comm`, a communicator
    /// in which the other leader is `remote_leader`.
    pub fn intercomm<C: AsRef<Self>>(
        &self,
        engine: &Engine,
        leader: i32,
        peer_comm: impl FnOnce() -> Result<C>,
        remote_leader: i32,
        tag: i32,
    ) -> Result<Self> {
        self.require_intra()?;
        let across = || {
            let peer_comm = peer_comm()?;
            let peer = peer_comm.as_ref().partner(remote_leader, "remote_leader")?;
            let is_remote = self.group.rank_of(peer).is_none();
            ensure!(is_remote, Rank, "remote_leader must be a rank outside the local group");
            Ok((peer_comm.as_ref().channel(engine, Plane::Intercomms, tag)?, peer))
        };
        self.channel(engine, Plane::Intercomms, 0)?
            .create_intercomm(&self.group, leader, across)
            .map(|c| self.in_same_session(c))
    }

    /// An intercommunicator of two groups, each with its leader, whose members all pass the same `name`.
    pub fn from_groups(
        engine: &Engine,
        local: (&Group, i32),
        remote: (&Group, i32),
        name: &[u8],
    ) -> Result<Self> {
        ensure!(local.0.rank_of(engine.me()).is_some(), Group, "the caller must be in local_group");
        ensure!(
            local.0.intersection(remote.0).size() == 0,
            Group,
            "the two groups must have no rank in common"
        );
        let channel = Channel::named(engine, Plane::Intercomms, name);
        channel
            .create_intercomm(local.0, local.1, || Ok((channel, remote.0.member(remote.1, "remote_leader")?)))
    }
}
