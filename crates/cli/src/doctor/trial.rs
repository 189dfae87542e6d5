//! A rank of the doctor's job: it trades messages of every protocol's size with all others.

use weft_engine::Face;
use weft_engine::comm::Reserved;

use super::Result;

pub(super) const LARGEST: usize = 2 << 20;

pub(super) fn run() -> Result<()> {
    // SAFETY: this is the process's only thread, and its only use of the engine.
    let gate = unsafe { weft_engine::enter(&"weft doctor") };
    let engine = gate.open(Face::World).map_err(|why| why.to_string())?;
    let world = engine.reserved_comm(Reserved::World);
    let (me, ranks) = (world.rank() as usize, world.size());
    for length in [1, 1000, 30_000, LARGEST] {
        let message = |from: usize, to: usize| {
            (0..length).map(|at| (at % 251 + 3 * from + 7 * to) as u8).collect::<Vec<_>>()
        };
        let sent = (0..ranks).map(|to| message(me, to)).collect();
        let received = engine.exchange(world.team(), sent).map_err(|why| why.to_string())?;
        if let Some(from) = (0..ranks).find(|&from| received[from] != message(from, me)) {
            engine.abort(
                1,
                format_args!("{length} bytes from rank {from} arrived changed; do not use this BTL here"),
            );
        }
    }
    engine.close(Face::World);
    Ok(())
}
