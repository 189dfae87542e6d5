//! Compares random nested types with their naive typemaps. Each case's seed is its number.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use fastrand::Rng;
use weft_datatype::{Buffer, Datatype};

use crate::model::{Model, random};

const CASES: u64 = 4000;
const GUARD: isize = 32;

fn check_bounds(datatype: &Datatype, model: &Model) {
    let bytes = model.bytes(1);
    let (low, high) = (bytes.iter().min().map_or(0, |&at| at), bytes.iter().max().map_or(0, |at| at + 1));
    assert_eq!(
        (datatype.size(), datatype.lb(), datatype.extent(), datatype.true_lb(), datatype.true_extent()),
        (bytes.len(), model.lb(), model.extent(), low, high - low)
    );
}

fn check_elements(datatype: &Datatype, model: &Model) {
    let mut bytes = 0;
    for (elements, (_, basic)) in model.data().chain(model.data()).enumerate() {
        assert_eq!(
            (datatype.elements_in(bytes), datatype.size_of_elements(elements)),
            (Some(elements), Some(bytes))
        );
        assert!(basic.size() == 1 || datatype.elements_in(bytes + 1).is_none());
        bytes += basic.size();
    }
}

/// `0..len`, split at random bytes and shuffled.
fn fragments(rng: &mut Rng, len: usize) -> Vec<Range<usize>> {
    let mut cuts: Vec<_> = (0..rng.usize(..6)).map(|_| rng.usize(..=len)).chain([0, len]).collect();
    cuts.sort();
    let mut fragments: Vec<_> = cuts.windows(2).map(|pair| pair[0]..pair[1]).collect();
    rng.shuffle(&mut fragments);
    fragments
}

fn check_transfer(rng: &mut Rng, datatype: &Datatype, model: &Model, count: usize) {
    let places = model.bytes(count);
    let (low, high) = (places.iter().min().map_or(0, |&at| at), places.iter().max().map_or(0, |at| at + 1));
    let index = |place: isize| (place - low + GUARD) as usize;
    let buffer = |memory: &mut [u8]| {
        // SAFETY: the memory holds every place, and is used through one path at a time.
        unsafe { Buffer::new(memory.as_mut_ptr().wrapping_offset(GUARD - low), count, datatype) }.unwrap()
    };
    let mut memory = vec![0; index(high + GUARD)];
    rng.fill(&mut memory);
    let expected: Vec<_> = places.iter().map(|&place| memory[index(place)]).collect();
    let mut image = vec![0xEE; memory.len()];
    places.iter().for_each(|&place| image[index(place)] = memory[index(place)]);

    let source = buffer(&mut memory);
    assert_eq!(source.len(), places.len());
    if !places.is_empty() {
        assert_eq!(source.span(), (memory.as_mut_ptr().wrapping_add(index(low)), (high - low) as usize));
    }
    let (from, mut visited) = (rng.usize(..=places.len()), Vec::new());
    source.runs(from, |at, len| {
        assert!(len > 0);
        visited.extend((0..len).map(|byte| at.addr() + byte - memory.as_ptr().addr()));
        ControlFlow::Continue(())
    });
    assert!(visited.into_iter().eq(places[from..].iter().map(|&place| index(place))));

    let mut packed = vec![0; places.len()];
    fragments(rng, places.len()).into_iter().for_each(|bytes| source.pack(bytes.start, &mut packed[bytes]));
    assert!(packed == expected, "packed bytes differ");

    if places.iter().collect::<HashSet<_>>().len() == places.len() {
        let (mut unpacked, mut copied) = (vec![0xEE; memory.len()], vec![0xEE; memory.len()]);
        let target = buffer(&mut unpacked);
        fragments(rng, places.len()).into_iter().for_each(|bytes| target.unpack(bytes.start, &packed[bytes]));
        assert!(unpacked == image, "unpacked bytes or gaps differ");
        source.copy_to(&buffer(&mut copied));
        assert!(copied == image, "copied bytes or gaps differ");
    }
}

#[test]
fn random_types_match_their_typemaps() {
    let mut checked = 0;
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let datatype = random(rng, 1 + seed as usize % 4);
        if datatype.size() > 8000 || datatype.true_extent().max(datatype.extent().abs()) > 100_000 {
            continue;
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let model = Model::of(&datatype);
            check_bounds(&datatype, &model);
            check_elements(&datatype, &model);
            let count = rng.usize(..if datatype.size() < 60 && seed % 3 == 0 { 200 } else { 4 });
            check_transfer(rng, &datatype, &model, count);
        }));
        assert!(outcome.is_ok(), "seed {seed}: {datatype:?}");
        checked += 1;
    }
    assert!(checked > CASES * 3 / 4);
}
