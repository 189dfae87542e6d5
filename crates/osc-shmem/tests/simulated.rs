//! Windows on a BTL that delays, reorders and refuses. A target here never makes a call: only its service
//! and the origins are polled.

use std::cell::RefCell;

use weft_datatype::reduce::{Op, kernel};
use weft_datatype::{Basic, Buffer, Datatype};
use weft_osc_shmem::{
    Amo, AmoOp, AttachError, Driver, Exposure, Lock, Memory, Osc, Place, Route, Service, Update, Window,
};
use weft_transport::sim::{Config, Sim, endpoints};
use weft_transport::{Link, Peer, Piece, Sink};

const RANKS: u32 = 3;
/// The rank whose memory the others use.
const TARGET: usize = 2;
const WORDS: usize = 6000;

struct Job {
    ranks: Vec<RefCell<(Osc, Link<Sim>)>>,
    services: RefCell<Vec<(Service, Link<Sim>)>>,
    windows: Vec<Window>,
    memory: Vec<Box<[u64]>>,
}

#[derive(Clone, Copy)]
struct Origin<'a>(&'a Job, usize);

impl Job {
    fn new(config: Config, dynamic: bool) -> Self {
        let mut links: Vec<_> = endpoints(2 * RANKS, config).into_iter().map(Link::new).collect();
        let service_links = links.split_off(RANKS as usize);
        let peers: Vec<_> = (0..RANKS).map(Peer).collect();
        let mut ranks: Vec<_> = peers.iter().map(|&peer| Osc::new(peer, RANKS)).zip(links).collect();
        let mut memory = vec![vec![0; WORDS].into_boxed_slice(); RANKS as usize];
        let expose = |((osc, link), words): (&mut (Osc, Link<Sim>), &mut Box<[u64]>)| {
            let piece = Piece { ptr: words.as_mut_ptr().cast(), len: 8 * WORDS };
            let memory = if dynamic { Memory::Dynamic } else { Memory::Fixed(piece) };
            // SAFETY: the job keeps the memory.
            unsafe { Exposure::new(osc, &mut link.btl, memory, &peers) }.unwrap()
        };
        let exposures: Vec<_> = ranks.iter_mut().zip(&mut memory).map(expose).collect();
        let cards: Vec<_> = exposures.iter().map(Exposure::card).collect();
        let connect = |((osc, link), own): (&mut (Osc, Link<Sim>), _)| {
            // SAFETY: the job keeps every exposure.
            unsafe { Window::new(osc, &mut link.btl, own, &peers, &cards) }.unwrap()
        };
        let windows = ranks.iter_mut().zip(exposures).map(connect).collect();
        let services = ranks.iter().map(|(osc, _)| Service::new(osc.registry())).zip(service_links).collect();
        Self {
            ranks: ranks.into_iter().map(RefCell::new).collect(),
            services: RefCell::new(services),
            windows,
            memory,
        }
    }

    fn step(&self) {
        for rank in &self.ranks[..TARGET] {
            let (osc, link) = &mut *rank.borrow_mut();
            link.poll(osc).and_then(|_| osc.progress(link)).unwrap();
        }
        for (service, link) in &mut *self.services.borrow_mut() {
            service.step(link).unwrap();
        }
    }

    fn word(&self, index: usize) -> u64 {
        // SAFETY: it is in the window, which changes behind the reference.
        unsafe { std::ptr::read_volatile(&self.memory[TARGET][index]) }
    }
}

impl Driver for Origin<'_> {
    type Btl = Sim;

    fn with_osc<R>(&self, with: impl FnOnce(&mut Osc, &mut Link<Sim>) -> R) -> R {
        let (osc, link) = &mut *self.0.ranks[self.1].borrow_mut();
        with(osc, link)
    }

    fn wait_for_frames(&self, mut done: impl FnMut() -> bool) {
        assert!((0..1_000_000).any(|_| done() || (self.0.step(), false).1), "a wait does not end");
    }

    fn wait_for_memory(&self, done: impl FnMut() -> bool) {
        self.wait_for_frames(done);
    }
}

impl<'a> Origin<'a> {
    fn window(self) -> &'a Window {
        &self.0.windows[self.1]
    }

    fn words(self, first: usize, count: usize) -> Place<'a> {
        self.window().place(&self, TARGET, 8 * first as isize, count, Datatype::basic(Basic::Uint64)).unwrap()
    }

    fn finish(self) {
        self.flush(Peer(TARGET as u32)).unwrap();
    }
}

fn buffer(words: &mut [u64]) -> Buffer {
    // SAFETY: each test keeps its words until it has flushed.
    unsafe { Buffer::contiguous(words.as_mut_ptr().cast(), size_of_val(words)) }
}

/// Jobs that use RMA, that use frames, and that find some of their registrations refused.
fn jobs() -> impl Iterator<Item = Job> {
    (0..24).map(|seed| {
        let mut config = Config::hostile(seed);
        config.limits.passive = seed % 3 != 1;
        config.refusal = if seed % 3 == 2 { 0.3 } else { 0.0 };
        let job = Job::new(config, false);
        let route = job.windows[0].route(TARGET);
        assert!(seed % 3 == 2 || route == [Route::Rma, Route::Frames][seed as usize % 3]);
        job
    })
}

#[test]
fn data_is_there_when_the_flag_behind_a_flush_is() {
    for job in jobs() {
        let origin = Origin(&job, 0);
        for (round, count) in (1..).zip([1, 40, 1500, WORDS - 1]) {
            let (mut data, mut flag) = (vec![round; count], [round]);
            origin.complete(origin.words(1, count).put(&origin, &buffer(&mut data)).unwrap());
            data.fill(0);
            origin.finish();
            let raising = match round % 2 {
                0 => origin.words(0, 1).put(&origin, &buffer(&mut flag)),
                _ => origin.words(0, 1).amo(&origin, Amo::new(AmoOp::Swap, round), &Buffer::EMPTY),
            };
            origin.wait_for_memory(|| job.word(0) == round);
            assert!((1..=count).all(|index| job.word(index) == round));
            origin.complete(raising.unwrap());
        }
        origin.finish();
        assert!(origin.with_osc(|_, link| link.btl.registrations()) <= 2, "a buffer is still registered");
    }
}

#[test]
fn layouts_differ_on_the_two_sides() {
    let word = Datatype::basic(Basic::Uint64);
    for (job, (count, run)) in jobs().zip([(300, 1), (20, 30), (2, 1400), (1, 7)].into_iter().cycle()) {
        let (origin, len) = (Origin(&job, 1), count * run);
        let remote = word.vector(count, run, 2 * run as isize).unwrap();
        let place = origin.window().place(&origin, TARGET, 8, 1, &remote).unwrap();
        let (mut sent, mut back): (Vec<u64>, _) = ((1..=len as u64).collect(), vec![0; 3 * len]);
        let _ = place.put(&origin, &buffer(&mut sent)).unwrap();
        origin.finish();
        for index in 0..2 * len {
            let (block, within) = (index / (2 * run), index % (2 * run));
            assert_eq!(job.word(1 + index), if within < run { sent[block * run + within] } else { 0 });
        }
        // SAFETY: the vector has a third of `back`.
        let sparse = unsafe { Buffer::new(back.as_mut_ptr().cast(), 1, &word.vector(len, 1, 3).unwrap()) };
        origin.complete(place.get(&origin, &sparse.unwrap()).unwrap());
        assert!(back.chunks(3).zip(&sent).all(|(got, &word)| got == [word, 0, 0]));
    }
}

#[test]
fn updates_are_not_lost_and_keep_their_order() {
    let reduce = |op| Update::Reduce(kernel(op, Basic::Uint64).unwrap());
    for job in jobs() {
        let (origins, mut ones) = ([0, 1].map(|rank| Origin(&job, rank)), [1; 100]);
        let mut tickets = [0; 600];
        for (origin, ticket) in origins.iter().cycle().zip(tickets.chunks_mut(1)) {
            let _ = origin.words(0, 1).amo(origin, Amo::new(AmoOp::Add, 1), &buffer(ticket)).unwrap();
            let _ = origin
                .words(1, 100)
                .update(origin, reduce(Op::Sum), &buffer(&mut ones), &Buffer::EMPTY)
                .unwrap();
        }
        origins.into_iter().for_each(Origin::finish);
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..600) && (1..=100).all(|index| job.word(index) == 600));

        let (origin, mut old, mut new) = (origins[0], [0; 2], [9]);
        let swap = Update::CompareSwap(1_u128.to_le_bytes());
        let _ =
            origin.words(1, 1).update(&origin, reduce(Op::Replace), &buffer(&mut ones[..1]), &Buffer::EMPTY);
        for old in old.chunks_mut(1) {
            let _ = origin.words(1, 1).update(&origin, swap, &buffer(&mut new), &buffer(old)).unwrap();
        }
        origin.finish();
        assert_eq!(old, [1, 9]);
    }
}

#[test]
fn a_frame_never_ends_inside_an_element() {
    let (job, pair) = (Job::new(Config::hostile(1), false), Datatype::basic(Basic::ShortInt));
    let (origin, mut pairs) = (Origin(&job, 0), [7 << 32 | 5; 200]);
    // SAFETY: each word holds one pair.
    let source = unsafe { Buffer::new(pairs.as_mut_ptr().cast(), 200, pair) }.unwrap();
    let update = Update::Reduce(kernel(Op::Maxloc, Basic::ShortInt).unwrap());
    let place = origin.window().place(&origin, TARGET, 0, 200, pair).unwrap();
    let _ = place.update(&origin, update, &source, &Buffer::EMPTY).unwrap();
    origin.finish();
    assert!((0..200).all(|index| job.word(index) == pairs[0]));
}

#[test]
fn readers_share_a_lock_and_leave_it_free() {
    let job = Job::new(Config::hostile(2), false);
    let origins = [0, 1].map(|rank| Origin(&job, rank));
    origins.into_iter().for_each(|origin| origin.window().lock(&origin, TARGET, Lock::Shared).unwrap());
    origins.into_iter().for_each(|origin| origin.window().unlock(&origin, TARGET, Lock::Shared).unwrap());
    for origin in origins {
        origin.window().lock(&origin, TARGET, Lock::Exclusive).unwrap();
        origin.window().unlock(&origin, TARGET, Lock::Exclusive).unwrap();
    }
}

#[test]
fn nothing_outside_a_window_is_touched() {
    let (job, word) = (Job::new(Config::hostile(3), false), Datatype::basic(Basic::Uint64));
    let origin = Origin(&job, 0);
    for (offset, count) in
        [(-1, 1), (8 * WORDS as isize - 7, 1), (0, WORDS + 1), (isize::MAX, 1), (0, usize::MAX)]
    {
        assert!(origin.window().place(&origin, TARGET, offset, count, word).is_none());
    }

    let mut job = Job::new(Config::hostile(4), true);
    let start = job.memory[TARGET].as_mut_ptr().cast::<u8>();
    let (origin, owner) = (Origin(&job, 0), Origin(&job, TARGET));
    // SAFETY: the job keeps the memory.
    let attach = |offset, len| unsafe { owner.window().attach(&owner, start.add(offset), len) };
    assert_eq!([attach(8, 8), attach(0, 8), attach(12, 8)], [Ok(()), Ok(()), Err(AttachError::Overlaps)]);
    for (count, value, fault) in [(2, 1, None), (3, 2, Some(TARGET))] {
        let mut words = vec![value; count];
        let _ = origin.words(start.addr() / 8, count).put(&origin, &buffer(&mut words)).unwrap();
        origin.finish();
        assert_eq!(origin.with_osc(|osc, _| origin.window().take_fault(osc)), fault);
        assert_eq!([0, 1, 2].map(|index| job.word(index)), [1, 1, 0]);
    }
    assert!(owner.window().detach(&owner, start) && !owner.window().detach(&owner, start));
}

#[test]
fn no_frame_makes_either_side_panic() {
    let (job, mut rng, mut refused) = (Job::new(Config::PROMPT, false), fastrand::Rng::with_seed(5), 0);
    let start = job.memory[TARGET].as_ptr().addr() as u64;
    for _ in 0..100_000 {
        // A header and one run, each field of which is likely to be nearly right.
        let (kind, op, basic, runs) = (rng.u64(..11), rng.u64(..16), rng.u64(..80), rng.u64(..3));
        let head = 2 | kind << 8 | op << 16 | basic << 24 | runs << 32 | rng.u64(..2) << 48;
        let address =
            start.wrapping_add_signed(rng.choice([-8, 0, 3, 8 * WORDS as i64 - 4, i64::MAX]).unwrap());
        let len = rng.choice([0, 4, 8, 24, u64::MAX]).unwrap();
        let words = [head, 1, rng.u64(..2), 0, 0, 0, address, len, 0, 0, 0];
        let frame = &words.map(u64::to_ne_bytes).concat()[..rng.choice([1, 48, 64, 68, 72, 88]).unwrap()];
        refused += u32::from(job.services.borrow_mut()[TARGET].0.frame(Peer(0), frame).is_err());
        assert!(job.ranks[0].borrow_mut().0.frame(Peer(RANKS + 2), frame).is_err());
    }
    assert!((50_000..100_000).contains(&refused));
}
