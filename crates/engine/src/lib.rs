//! What the C and Rust interfaces share, on raw buffers. Internal to Weft.
//!
//! A process has one [`Engine`], behind one global lock. A caller [takes](lock()) the lock, which costs a few
//! instructions while only one thread calls, and then uses the engine through `&`.
//! Its state is in `Cell`s and `RefCell`s, and objects are shared with `Rc`.
//!
//! One rule keeps that right: **hold no borrow across a wait or a call of the program's code**. Both
//! release the lock, and whoever takes it meanwhile may want the same cell.
//!
//! Only the messages of a [`vci`] that is lent to the calling thread need no global lock.

mod abort;
mod any;
pub mod coll;
pub mod comm;
pub mod dynamic;
mod engine;
mod error;
pub mod file;
mod group;
mod info;
mod lifecycle;
mod lock;
pub mod osc;
pub mod p2p;
mod poll;
mod report;
mod request;
pub mod shmem;
mod task;
pub mod topology;
pub mod vci;
mod wait;

pub use comm::Comm;
pub use engine::{Core, Engine, FastCall};
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use info::Info;
pub use lifecycle::Interface;
pub use lock::{Guarded, LockGuard, lock};
pub use report::{Access, Tally};
pub use request::{Completion, Operation, Persistent, Request, SourceRank, Status};
pub use task::{Step, Task, Waker, WakerSlot};
pub use weft_runtime::Settings;

/// Whether this thread is in the middle of a call, as it is where a signal handler has interrupted one.
pub fn is_in_call() -> bool {
    lock::holds_lock() || vci::interrupted_job().is_some()
}
