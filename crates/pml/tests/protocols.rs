//! Two ranks on the simulated BTL, stepped by hand.

use std::time::Duration;

use weft_datatype::reduce::{Fold, Op, kernel};
use weft_datatype::{Basic, Buffer, Datatype};
use weft_pml::{Context, Envelope, Fate, Mode, Pattern, Pending, Pml, RequestId, Status};
use weft_transport::sim::{self, Config, Sim};
use weft_transport::{Class, Link, Peer, Sink};

struct Pair([(Pml, Link<Sim>); 2]);

impl Pair {
    fn new(config: Config, budget: usize) -> Self {
        let mut ends = sim::endpoints(2, config).into_iter();
        Self([(); 2].map(|()| (Pml::with_budget(budget), Link::new(ends.next().unwrap()))))
    }

    fn step(&mut self, rank: usize) {
        let (pml, link) = &mut self.0[rank];
        link.poll(pml).unwrap();
        pml.progress(link).unwrap();
    }

    fn settle(&mut self) {
        (0..400).for_each(|turn| self.step(turn % 2));
    }

    fn send(&mut self, tag: u32, buffer: Buffer, mode: Mode) -> RequestId {
        let (pml, link) = &mut self.0[0];
        pml.isend(
            link,
            Peer::from_index(1),
            Envelope { context: Context(7), source: 0, tag, stamp: 9 },
            buffer,
            mode,
        )
        .unwrap()
    }

    fn receive(&mut self, tag: u32, buffer: Buffer) -> RequestId {
        let (pml, link) = &mut self.0[1];
        pml.irecv(link, Pattern { context: Context(7), source: Pattern::ANY, tag }, buffer).unwrap()
    }

    fn wait(&mut self, rank: usize, id: RequestId) -> Status {
        for turn in 0..1_000_000 {
            if let Some(status) = self.0[rank].0.take(id) {
                return status;
            }
            self.step(turn % 2);
        }
        panic!("the request never completed");
    }
}

/// Blocks of `run` bytes with a gap after each.
struct Memory {
    bytes: Vec<u8>,
    blocks: usize,
    run: usize,
    gap: usize,
}

impl Memory {
    fn new(blocks: usize, run: usize, gap: usize, rng: &mut fastrand::Rng) -> Self {
        Self { bytes: (0..blocks * (run + gap)).map(|_| rng.u8(..)).collect(), blocks, run, gap }
    }

    fn random(rng: &mut fastrand::Rng) -> Self {
        let run = [1, 24, 150, 700][rng.usize(..4)];
        Self::new(rng.usize(..30), run, rng.usize(..2) * 3, rng)
    }

    fn buffer(&mut self) -> Buffer {
        let layout =
            Datatype::basic(Basic::Byte).vector(self.blocks, self.run, (self.run + self.gap) as isize);
        // SAFETY: each test keeps its memory until its requests are complete.
        unsafe { Buffer::new(self.bytes.as_mut_ptr(), 1, &layout.unwrap()) }.unwrap()
    }

    fn places(&self) -> impl Iterator<Item = usize> {
        (0..self.bytes.len()).filter(|at| at % (self.run + self.gap) < self.run)
    }
}

#[test]
fn any_layouts_arrive_in_order_and_truncate_cleanly() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut config = Config { refusal: [0.0, 0.3][rng.usize(..2)], ..Config::hostile(seed) };
        config.limits.rma = seed % 4 != 0;
        let mut pair = Pair::new(config, [2000, 1 << 20][rng.usize(..2)]);
        pair.0[1].0.set_attended(rng.bool());
        let mut memory: Vec<_> = (0..12).map(|_| (Memory::random(rng), Memory::random(rng))).collect();
        let mut expected: Vec<_> = memory.iter().map(|(_, to)| to.bytes.clone()).collect();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        while sends.len() < memory.len() || receives.len() < memory.len() {
            match rng.usize(..6) {
                0 if sends.len() < memory.len() => {
                    let mode = [Mode::Standard, Mode::Blocking, Mode::Synchronous][rng.usize(..3)];
                    sends.push(pair.send(sends.len() as u32, memory[sends.len()].0.buffer(), mode));
                }
                1 if receives.len() < memory.len() => {
                    receives.push(pair.receive(Pattern::ANY, memory[receives.len()].1.buffer()));
                }
                other => pair.step(other % 2),
            }
        }
        for (i, (from, to)) in memory.iter().enumerate() {
            let status = pair.wait(1, receives[i]);
            assert_eq!(pair.wait(0, sends[i]).fate, Fate::Completed);
            from.places()
                .zip(to.places())
                .for_each(|(source, target)| expected[i][target] = from.bytes[source]);
            let (sent, room) = (from.places().count(), to.places().count());
            assert_eq!((status.envelope.tag, status.envelope.stamp), (i as u32, 9), "seed {seed}");
            assert_eq!((status.sent, status.len), (sent, sent.min(room)), "seed {seed}");
            assert!(to.bytes == expected[i], "seed {seed}, message {i}");
        }
        for (pml, link) in &pair.0 {
            assert_eq!((pml.pending().count(), pml.unexpected_bytes(), link.btl.registrations()), (0, 0, 0));
        }
    }
}

#[test]
fn long_runs_cross_in_no_frame_and_the_receiver_finishes_alone() {
    let (rng, mut pair) = (&mut fastrand::Rng::with_seed(1), Pair::new(Config::PROMPT, 1 << 20));
    let (mut from, mut to) = (Memory::new(1, 60_000, 0, rng), Memory::new(40, 1500, 8, rng));
    let (send, receive) = (pair.send(0, from.buffer(), Mode::Standard), pair.receive(0, to.buffer()));
    (0..10).for_each(|_| pair.step(1));
    assert_eq!(pair.0[1].0.take(receive).unwrap().len, 60_000);
    pair.wait(0, send);
    assert!(pair.0[0].1.btl.frame_bytes() < 100);
    assert_eq!(pair.0[0].0.traffic(Peer::from_index(1)).direct, 60_000);
}

#[test]
fn a_send_is_pipelined_only_to_a_receiver_that_waits() {
    let rng = &mut fastrand::Rng::with_seed(6);
    for (mode, is_attended) in
        [Mode::Standard, Mode::Blocking].into_iter().flat_map(|mode| [(mode, false), (mode, true)])
    {
        let mut config = Config::PROMPT;
        config.limits.streamed = 60_000;
        let mut pair = Pair::new(config, 1 << 20);
        pair.0[1].0.set_attended(is_attended);
        for _ in 0..24 {
            let [mut from, mut to] = [(); 2].map(|()| Memory::new(1, 60_000, 0, rng));
            let (send, receive) = (pair.send(0, from.buffer(), mode), pair.receive(0, to.buffer()));
            pair.wait(1, receive);
            pair.wait(0, send);
            assert!(from.bytes == to.bytes);
        }
        let (pml, link) = &pair.0[0];
        let traffic = pml.traffic(Peer::from_index(1));
        assert_eq!(link.btl.registrations(), 0);
        assert_eq!(traffic.streamed > 0, is_attended, "{traffic:?}");
    }
}

#[test]
fn a_sender_that_is_always_away_is_seldom_asked_for_a_pipeline() {
    let (mut config, rng) = (Config::PROMPT, &mut fastrand::Rng::with_seed(6));
    config.limits.streamed = 60_000;
    let mut pair = Pair::new(config, 1 << 20);
    pair.0[1].0.set_attended(true);
    let [mut from, mut to] = [(); 2].map(|()| Memory::new(1, 60_000, 0, rng));
    for _ in 0..300 {
        let (send, receive) = (pair.send(0, from.buffer(), Mode::Standard), pair.receive(0, to.buffer()));
        while pair.0[1].0.take(receive).is_none() {
            pair.step(1);
        }
        pair.wait(0, send);
    }
    // The receiver has sent a FIN for each message, and a CTS for each pipeline.
    let (replies, _) = pair.0[1].1.frames();
    assert!(from.bytes == to.bytes && (301..310).contains(&replies), "{replies}");
}

#[test]
fn a_pipeline_is_taken_over_wherever_its_sender_stops() {
    let mut finished_alone = 0;
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let refusal = [0.0, 0.4][rng.usize(..2)];
        let mut pair = Pair::new(Config { refusal, ..Config::hostile(seed) }, 1 << 20);
        pair.0[1].0.set_attended(true);
        let [mut from, mut to] = [(); 2].map(|()| Memory::new(1, 4000, 0, rng));
        let expected = from.bytes.clone();
        let (send, receive) = (pair.send(0, from.buffer(), Mode::Standard), pair.receive(0, to.buffer()));
        (0..rng.usize(1..40)).for_each(|turn| pair.step(turn % 2));
        let was_matched = pair.0[1].0.pending().all(|(_, pending)| matches!(pending, Pending::Transfer(..)));
        for _ in 0..50 {
            std::thread::sleep(Duration::from_micros(30));
            pair.step(1);
        }
        let is_complete = pair.0[1].0.is_complete(receive) == Some(true);
        assert!(is_complete || !was_matched || refusal > 0.0, "seed {seed}");
        pair.wait(0, send);
        from.bytes.fill(0);
        pair.wait(1, receive);
        // The frames that are still on their way must not reach a buffer that is the program's again.
        assert!(to.bytes == expected, "seed {seed}");
        to.bytes.fill(1);
        pair.settle();
        assert!(
            to.bytes == [1; 4000]
                && pair.0.iter().all(|(pml, link)| pml.is_idle() && link.btl.registrations() == 0)
        );
        let traffic = pair.0[0].0.traffic(Peer::from_index(1));
        finished_alone += usize::from(traffic.streamed > 0 && traffic.direct > 0);
    }
    assert!(finished_alone > 10, "{finished_alone}");
}

#[test]
fn the_bytes_sent_to_a_forgotten_peer_still_count() {
    let (mut pair, rng) = (Pair::new(Config::PROMPT, 1 << 20), &mut fastrand::Rng::with_seed(10));
    let mut from = Memory::new(1, 10, 0, rng);
    for total in [10, 20] {
        let send = pair.send(0, from.buffer(), Mode::Standard);
        pair.wait(0, send);
        let pml = &mut pair.0[0].0;
        let eager = |pml: &Pml| pml.traffic_by_btl().map(|(btl, sent)| (btl, sent.eager)).collect::<Vec<_>>();
        assert_eq!(eager(pml), [("sim", total)]);
        assert!(pml.forget(&[Peer::from_index(1)]));
        assert_eq!(eager(pml), [("sim", total)]);
    }
}

#[test]
fn a_poll_ends_at_the_first_frame_of_a_long_unexpected_message() {
    let mut pml = Pml::default();
    let (mut pair, rng) = (Pair::new(Config::PROMPT, 1 << 20), &mut fastrand::Rng::with_seed(9));
    let mut from = Memory::new(1, Config::PROMPT.limits.frame + 1, 0, rng);
    pair.send(0, from.buffer(), Mode::Standard);
    pair.0[1].1.poll(&mut pml).unwrap();
    assert!(pml.is_satisfied() && pml.unmatched().count() == 1);
}

#[test]
fn a_receive_with_no_request_yields_to_older_receives_and_takes_older_messages() {
    let rng = &mut fastrand::Rng::with_seed(7);
    let pattern = |tag| Pattern { context: Context(7), source: 0, tag };
    for (standing, len) in [1, 3, 9].into_iter().flat_map(|standing| [(standing, 8), (standing, 200)]) {
        let mut pair = Pair::new(Config::PROMPT, 1 << 20);
        let [mut first, mut second, mut third, mut to, mut older] =
            [(); 5].map(|()| Memory::new(1, len, 0, rng));
        (100..100 + standing).for_each(|tag| _ = pair.receive(tag, Buffer::EMPTY));
        let mut try_receive = |pair: &mut Pair, tag| {
            let (pml, link) = &mut pair.0[1];
            pml.try_receive(link, pattern(tag), &to.buffer(), 10).unwrap().map(|_| to.bytes.clone())
        };

        let receive = pair.receive(1, older.buffer());
        pair.send(1, first.buffer(), Mode::Standard);
        assert_eq!(try_receive(&mut pair, 1), None);
        pair.wait(1, receive);
        assert_eq!(older.bytes, first.bytes);

        pair.send(2, second.buffer(), Mode::Standard);
        pair.settle();
        pair.send(2, third.buffer(), Mode::Standard);
        assert_eq!(try_receive(&mut pair, 2), Some(second.bytes));
        assert_eq!(try_receive(&mut pair, 2), Some(third.bytes));
    }
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    let mut pair = Pair::new(Config::hostile(2), 1 << 20);
    let send = pair.send(0, Buffer::EMPTY, Mode::Synchronous);
    pair.settle();
    assert_eq!(pair.0[0].0.is_complete(send), Some(false));
    pair.receive(0, Buffer::EMPTY);
    pair.wait(0, send);
    assert_eq!(pair.0[0].0.is_complete(send), None);
}

#[test]
fn unmatched_requests_can_be_cancelled() {
    for (seed, len) in (0..40).zip([0, 500, 5000].into_iter().cycle()) {
        let mut pair = Pair::new(Config::hostile(seed), 1 << 20);
        let mut memory = Memory::new(1, len + 1, 0, &mut fastrand::Rng::with_seed(seed));
        let ids = [pair.send(0, memory.buffer(), Mode::Synchronous), pair.receive(1, Buffer::EMPTY)];
        for (rank, id) in ids.into_iter().enumerate() {
            let (pml, link) = &mut pair.0[rank];
            pml.cancel(link, id).unwrap();
            assert_eq!(pair.wait(rank, id).fate, Fate::Cancelled);
        }
        pair.settle();
        assert_eq!((pair.0[1].0.unmatched().count(), pair.0[0].1.btl.registrations()), (0, 0));
    }
}

#[test]
fn a_flood_is_held_back_and_then_resumes() {
    let mut pair = Pair::new(Config::PROMPT, 10_000);
    let mut memory = Memory::new(1, 200, 0, &mut fastrand::Rng::with_seed(3));
    let flood = |pair: &mut Pair, memory: &mut Memory, tag| {
        let id = pair.send(tag, memory.buffer(), Mode::Standard);
        (0..2).for_each(|rank| pair.step(1 - rank));
        id
    };
    let sends: Vec<_> = (0..100).map(|tag| flood(&mut pair, &mut memory, tag)).collect();
    assert!(pair.0[0].0.traffic(Peer::from_index(1)).eager < 10_000);
    let mut target = Memory::new(1, 200, 0, &mut fastrand::Rng::with_seed(4));
    for (tag, send) in (0..).zip(sends) {
        let receive = pair.receive(Pattern::ANY, target.buffer());
        assert_eq!(pair.wait(1, receive).envelope.tag, tag);
        pair.wait(0, send);
    }
    let send = flood(&mut pair, &mut memory, 0);
    assert_eq!(pair.0[0].0.is_complete(send), Some(true));
}

#[test]
fn a_short_message_of_a_paused_sender_waits_for_its_match_and_needs_no_round_trip() {
    let rng = &mut fastrand::Rng::with_seed(8);
    let (mut pair, [mut from, mut to]) =
        (Pair::new(Config::PROMPT, 0), [(); 2].map(|()| Memory::new(1, 8, 0, rng)));
    pair.send(0, Buffer::EMPTY, Mode::Standard);
    pair.settle();
    let send = pair.send(1, from.buffer(), Mode::Standard);
    pair.settle();
    assert_eq!(pair.0[0].0.is_complete(send), Some(false));
    let receive = pair.receive(1, to.buffer());
    assert_eq!((pair.0[1].0.is_complete(receive), &to.bytes), (Some(true), &from.bytes));
    pair.wait(0, send);
}

/// The variable that seeds the property tests seeds this one too.
fn fuzz_seed() -> u64 {
    std::env::var("PROPTEST_RNG_SEED").map_or(5, |seed| seed.parse().unwrap())
}

#[test]
fn random_frames_never_panic() {
    let (rng, mut refused) = (&mut fastrand::Rng::with_seed(fuzz_seed()), 0);
    for _ in 0..5000 {
        let mut pml = Pml::default();
        for _ in 0..4 {
            let mut frame = vec![Class::Matched as u8, rng.u8(..15)];
            frame.extend((0..rng.usize(..100)).map(|_| if rng.u8(..8) == 0 { rng.u8(..) } else { 0 }));
            refused += usize::from(pml.frame(Peer::from_index(rng.u32(..3)), &frame).is_err());
        }
        assert!(pml.unexpected_bytes() < 5 << 20);
    }
    assert!(refused > 5000);
}

#[test]
fn a_folding_receive_reduces_its_message_by_any_protocol() {
    // Its twelve bytes are torn by most frames.
    let kernel = kernel(Op::Maxloc, Basic::LongInt).unwrap();
    let pattern = Pattern { context: Context(7), source: 0, tag: 1 };
    for seed in 0..400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut config = Config { refusal: [0.0, 0.3][rng.usize(..2)], ..Config::hostile(seed) };
        config.limits.rma = seed % 4 != 0;
        let mut pair = Pair::new(config, 1 << 20);
        let (len, excess) = (12 * [1, 9, 50, 900][rng.usize(..4)], 5 * rng.usize(..2));
        let [mut message, mut sum, mut landing] =
            [excess, 0, 0].map(|more| Memory::new(1, len + more, 0, rng));
        let mut expected = sum.bytes.clone();
        kernel.apply(&message.bytes[..len], &mut expected);
        let [out, arrival] = [&mut sum, &mut landing].map(|memory| memory.bytes.as_mut_ptr());
        // SAFETY: both outlive the requests.
        let fold = unsafe { Fold::new(kernel, [arrival, out], out, arrival, len) };

        // The next receive has the slot of this one, and must not inherit its fold.
        let (pml, link) = &mut pair.0[1];
        let cancelled = pml.irecv_folding(link, pattern, fold).unwrap();
        pml.cancel(link, cancelled).unwrap();
        assert_eq!(pair.wait(1, cancelled).fate, Fate::Cancelled);
        let mut plain = Memory::new(1, len, 0, rng);
        let receive = pair.receive(0, plain.buffer());
        pair.send(0, message.buffer(), Mode::Standard);
        pair.wait(1, receive);
        assert!(plain.bytes == message.bytes[..len], "seed {seed}");

        let send = pair.send(1, message.buffer(), [Mode::Standard, Mode::Blocking][rng.usize(..2)]);
        (0..[0, 3, 400][rng.usize(..3)]).for_each(|turn| pair.step(turn % 2));
        let (pml, link) = &mut pair.0[1];
        let receive = pml.irecv_folding(link, pattern, fold).unwrap();
        assert_eq!(pair.wait(1, receive).is_truncated(), excess > 0);
        pair.wait(0, send);
        assert!(sum.bytes == expected, "seed {seed}");
    }
}
