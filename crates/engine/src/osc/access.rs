//! Gets, puts and accumulates on an MPI window.

use std::rc::Rc;

use weft_datatype::reduce::{Op, kernel};
use weft_datatype::{Basic, Buffer, Class, Datatype};
use weft_osc_shmem::{Driver, Place, Ticket, Update};

use super::Win;
use crate::{Access, Completion, Engine, Operation, Request, Result, ensure, error};

/// The part of a window that an access names.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Whose memory it is. `None` is the null process, for which an access does nothing.
    pub rank: Option<i32>,
    /// Where it starts, in that rank's units.
    pub displacement: isize,
    /// The number of instances of the datatype.
    pub count: usize,
    /// Their layout.
    pub datatype: &'a Datatype,
}

impl Win {
    /// `None` if the rank is the null process.
    #[inline(always)]
    fn place(&self, engine: &Engine, kind: Access, at: Target) -> Result<Option<Place<'_>>> {
        let Some(target) = self.target(at.rank)? else { return Ok(None) };
        ensure!(at.displacement >= 0 || self.window.is_dynamic(), Disp, "target_disp is {}", at.displacement);
        self.require_epoch(engine, target)?;
        let offset = at.displacement.checked_mul(self.units[target] as isize);
        match offset.and_then(|offset| self.window.place(engine, target, offset, at.count, at.datatype)) {
            None => Err(self.outside(target, at)),
            Some(place) => {
                engine.count_access(kind, place.size(), || self.comm.partners()[target]);
                Ok(Some(place))
            }
        }
    }

    #[cold]
    fn outside(&self, target: usize, Target { displacement, count, datatype, .. }: Target) -> crate::Error {
        let what = format!("{count} elements of extent {}", datatype.extent());
        if self.window.is_dynamic() {
            return error!(RmaRange, "{what} at {displacement:#x} are not all attached at rank {target}");
        }
        let (unit, size) = (self.units[target], self.window.size_at(target));
        error!(
            RmaRange,
            "{what} at displacement {displacement}, in units of {unit}, lie outside the {size} bytes of rank {target}"
        )
    }

    /// Starts to write `origin` to the target.
    #[inline(always)]
    pub fn put(&self, engine: &Engine, origin: &Buffer, at: Target) -> Result<Ticket> {
        let Some(place) = self.place(engine, Access::Put, at)? else { return Ok(Ticket::DONE) };
        fits(("origin", origin.len()), ("target", place.size()))?;
        Ok(engine.or_abort(place.put(engine, origin)))
    }

    /// Starts to read the target into `origin`.
    #[inline(always)]
    pub fn get(&self, engine: &Engine, origin: &Buffer, at: Target) -> Result<Ticket> {
        let Some(place) = self.place(engine, Access::Get, at)? else { return Ok(Ticket::DONE) };
        fits(("target", place.size()), ("origin", origin.len()))?;
        Ok(engine.or_abort(place.get(engine, origin)))
    }

    /// Starts to combine `origin` into the target, whose old elements go to `result`. Each buffer comes with
    /// its datatype. There is no origin for [`Op::NoOp`].
    pub fn accumulate(
        &self,
        engine: &Engine,
        op: Op,
        origin: Option<(&Buffer, &Datatype)>,
        result: Option<(&Buffer, &Datatype)>,
        at: Target,
    ) -> Result<Ticket> {
        let Some(place) = self.place(engine, Access::Atomic, at)? else { return Ok(Ticket::DONE) };
        let nothing = Buffer::EMPTY;
        let [source, old] = [origin, result].map(|side| side.map_or(&nothing, |(buffer, _)| buffer));
        fits(("origin", source.len()), ("target", place.size()))?;
        if result.is_some() {
            fits(("target", place.size()), ("result", old.len()))?;
        }
        if place.size() == 0 {
            return Ok(Ticket::DONE);
        }
        let element = at.datatype.element();
        let element =
            element.ok_or_else(|| error!(Type, "target_datatype must be built from one predefined type"))?;
        let alike = |other: Basic| (other.class(), other.size()) == (element.class(), element.size());
        for (buffer, datatype) in origin.into_iter().chain(result) {
            let same = buffer.is_empty() || datatype.element().is_some_and(alike);
            ensure!(same, Type, "all datatypes must be built from {}, as the target's is", element.name());
        }
        let kernel = kernel(op, element);
        let kernel =
            kernel.ok_or_else(|| error!(Op, "{} is not defined for {}", op.name(), element.name()))?;
        if origin.is_some() && result.is_some() && source.len() < place.size() {
            // The elements that the origin does not reach are fetched all the same.
            engine.complete(self.accumulate(engine, Op::NoOp, None, result, at)?);
        }
        Ok(engine.or_abort(place.update(engine, Update::Reduce(kernel), source, old)))
    }

    /// Starts to replace one element with `origin` if it equals `compare`. The old one goes to `result`.
    pub fn compare_and_swap(
        &self,
        engine: &Engine,
        [origin, compare, result]: [&Buffer; 3],
        at: Target,
    ) -> Result<Ticket> {
        let comparable = |basic: &Basic| {
            at.datatype.is(Datatype::basic(*basic))
                && matches!(basic.class(), Class::Signed | Class::Unsigned | Class::Logical | Class::Byte)
        };
        let element = at.datatype.element().filter(comparable);
        let element =
            element.ok_or_else(|| error!(Type, "datatype must be a predefined integer, logical or byte"))?;
        let Some(place) = self.place(engine, Access::Atomic, at)? else { return Ok(Ticket::DONE) };
        let mut expected = [0; 16];
        compare.pack(0, &mut expected[..element.size()]);
        Ok(engine.or_abort(place.update(engine, Update::CompareSwap(expected), origin, result)))
    }

    /// A request that is complete once the access that gave `ticket` has finished with its buffers.
    pub fn request(self: &Rc<Self>, engine: &Engine, ticket: Ticket) -> Request {
        self.deliver(engine);
        if ticket == Ticket::DONE {
            Request::DONE
        } else {
            Request::new(Pending { win: self.clone(), ticket })
        }
    }
}

#[inline]
fn fits((from, len): (&str, usize), (to, room): (&str, usize)) -> Result {
    ensure!(
        len <= room,
        Truncate,
        "the {from} has {len} bytes, and the {to} room for {room}; make the counts agree"
    );
    Ok(())
}

struct Pending {
    win: Rc<Win>,
    ticket: Ticket,
}

impl Operation for Pending {
    fn is_complete(&self, engine: &Engine) -> bool {
        engine.core().osc.is_done(self.ticket)
    }

    fn completion(&self, engine: &Engine) -> Completion {
        self.win.take_fault(engine).into()
    }

    fn needs_retiring(&self) -> bool {
        false
    }
}
