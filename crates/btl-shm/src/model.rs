//! The ring and the bell under loom, which tries every order that the memory model allows.
#![cfg(test)]

use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use weft_transport::Burst;

use crate::bell::Bell;
use crate::ring::{Kind, LINE, MARK, ONE_LINE, Reader, Space, Writer};
use crate::sync::{Fences, implement_word};

implement_word!(AtomicU64, loom::sync::atomic::fence);

const LINES: usize = 5;

/// Payload that lands on the first word of a line is stored there, as in the real ring.
struct Lines {
    marks: [AtomicU64; LINES],
    rests: [UnsafeCell<[u8; LINE - MARK]>; LINES],
    consumed: AtomicU64,
}

fn lines() -> Arc<Lines> {
    let rests = std::array::from_fn(|_| UnsafeCell::new([0; LINE - MARK]));
    Arc::new(Lines { marks: Default::default(), rests, consumed: AtomicU64::new(0) })
}

impl Space for Arc<Lines> {
    type Word = AtomicU64;

    fn capacity(&self) -> usize {
        LINES * LINE
    }

    unsafe fn mark(&self, offset: usize) -> &AtomicU64 {
        &self.marks[offset / LINE]
    }

    fn consumed(&self) -> &AtomicU64 {
        &self.consumed
    }

    unsafe fn write(&self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut record = vec![0; (MARK + len).next_multiple_of(LINE)];
        fill(&mut record[MARK..][..len]);
        for (line, bytes) in (offset / LINE..).zip(record.chunks(LINE)) {
            if line > offset / LINE {
                self.marks[line].store(bytemuck::pod_read_unaligned(&bytes[..MARK]), Relaxed);
            }
            // SAFETY: loom checks this access.
            self.rests[line].with_mut(|rest| unsafe { (*rest).copy_from_slice(&bytes[MARK..]) });
        }
    }

    unsafe fn read<R>(&self, offset: usize, len: usize, take: impl FnOnce(&[u8]) -> R) -> R {
        let mut record = Vec::new();
        for line in (offset / LINE..).take((MARK + len).div_ceil(LINE)) {
            record.extend(self.marks[line].load(Relaxed).to_ne_bytes());
            // SAFETY: loom checks this access.
            record.extend(self.rests[line].with(|rest| unsafe { *rest }));
        }
        take(&record[MARK..][..len])
    }
}

/// The first record spans lines 0 and 1, and forges in line 1 the mark that the next lap puts there.
fn payload(number: usize) -> Vec<u8> {
    let forged = ((LINES + 1) * LINE + 1) as u64 | 8 << 32;
    match number {
        0 => [forged.to_ne_bytes(); 10].concat(),
        1 => vec![1; LINE],
        _ => vec![number as u8; 8],
    }
}

#[test]
fn records_arrive_whole_and_old_payload_is_no_mark() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        const RECORDS: usize = 5;
        let space = lines();
        let (mut writer, mut reader) = (Writer::new(space.clone()), Reader::new(space));
        let writing = loom::thread::spawn(move || {
            for bytes in (0..RECORDS).map(payload) {
                while !writer.make_room(bytes.len()) {
                    loom::thread::yield_now();
                }
                writer.push(Kind::Frame, bytes.len(), |to| to.copy_from_slice(&bytes));
                // Once, since each further store multiplies the orders to try.
                if bytes == payload(3) {
                    writer.take_ahead(2 * LINE, false);
                }
            }
        });
        let mut expected = (0..RECORDS).map(payload);
        while expected.len() > 0 {
            let mut check = |bytes: &[u8]| assert_eq!(bytes, expected.next().unwrap());
            match reader.front() {
                None => loom::thread::yield_now(),
                Some(record) if !record.is_frame_within(ONE_LINE) => record.take(check).unwrap(),
                Some(_) => assert!(reader.take_lines(|lines| {
                    while lines.take_if(|bytes| {
                        check(bytes);
                        true
                    }) {}
                })),
            }
            reader.report();
        }
        writing.join().unwrap();
        assert!(reader.is_empty());
    });
}

#[test]
fn a_sleeper_sees_the_record_or_is_woken() {
    loom::model(|| {
        let (space, watched) = (lines(), Arc::new(AtomicU64::new(1)));
        let [summary, asleep, callers] = Default::default();
        let bell = Arc::new(Bell::<AtomicU64, 1> { summary, asleep, callers: [callers] });
        let (mut writer, reader) = (Writer::new(space.clone()), Reader::new(space));
        let (their_bell, their_watched) = (bell.clone(), watched.clone());
        let writing = loom::thread::spawn(move || {
            assert!(writer.make_room(1));
            writer.push(Kind::Frame, 1, |to| to.fill(1));
            Fences::Both.often::<AtomicU64>();
            their_watched.load(Relaxed) == 0 && their_bell.ring(3)
        });
        watched.store(0, Relaxed);
        bell.set_asleep(true);
        assert!(Fences::Both.rarely::<AtomicU64>());
        let sleeps = reader.is_empty() && !bell.has_rung();
        if bell.has_rung() {
            assert_eq!(bell.answer().collect::<Vec<_>>(), [3]);
            assert!(!reader.is_empty());
        }
        assert!(writing.join().unwrap() || !sleeps);
    });
}
