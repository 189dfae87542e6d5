//! The number of a VCI, and how contexts and requests carry it.

use weft_pml::{Context, RequestId};
use weft_runtime::VCIS;
use weft_transport::{Error, Result};

use crate::comm::{Plane, serial};

/// The index of a VCI's request has this many bits for the PML's own. The VCI's id and [`IN_VCI`] are above them.
const INDEX_BITS: u32 = 24;
const IN_VCI: u32 = (VCIS as u32) << INDEX_BITS;
/// The index that stands for [`RequestId::DONE`].
const DONE: u32 = (1 << INDEX_BITS) - 1;

/// One of a rank's VCIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VciId(u8);

impl VciId {
    /// The VCI that carries the messages of `context`. Communicators that are made one after another get different ones.
    #[inline(always)]
    pub fn of_context(context: Context) -> Option<Self> {
        Plane::VciMessages.has(context).then(|| Self((serial(context) % VCIS as u64) as u8))
    }

    /// The VCI that has the request `id`, and its own name for it.
    #[inline(always)]
    pub fn of_request(id: RequestId) -> Option<(Self, RequestId)> {
        let vci = id.index().wrapping_sub(IN_VCI) >> INDEX_BITS;
        (vci < VCIS as u32).then(|| match id.index() & DONE {
            DONE => (Self(vci as u8), RequestId::DONE),
            index => (Self(vci as u8), RequestId::from_parts(index, id.generation())),
        })
    }

    /// The reverse of [`of_request`](Self::of_request).
    #[inline(always)]
    pub(super) fn qualify(self, id: RequestId) -> Result<RequestId> {
        #[cold]
        fn too_many() -> Error {
            Error::failed(format_args!(
                "a communicator has {DONE} unfinished requests; wait for some of them"
            ))
        }
        if id.index() >= DONE && id != RequestId::DONE {
            return Err(too_many());
        }
        Ok(RequestId::from_parts(
            IN_VCI | u32::from(self.0) << INDEX_BITS | id.index() & DONE,
            id.generation(),
        ))
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % VCIS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_tells_its_vci() {
        let ids = [RequestId::from_parts(0, 0), RequestId::from_parts(DONE - 1, 77), RequestId::DONE];
        for id in ids {
            assert_eq!(VciId::of_request(id), None);
            for vci in (0..VCIS as u8).map(VciId) {
                assert_eq!(VciId::of_request(vci.qualify(id).unwrap()), Some((vci, id)));
            }
        }
        assert!(VciId(0).qualify(RequestId::from_parts(DONE, 0)).is_err());
    }
}
