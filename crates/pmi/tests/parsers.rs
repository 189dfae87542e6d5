//! The parsers take any bytes, and give back what was written.

use proptest::prelude::*;
use weft_pmi::report::Report;
use weft_pmi::wire::{Lines, MAX_LINE, Malformed, from_hex, to_hex};
use weft_pmi::{exit_status, mapping};

#[test]
fn bad_lines_are_refused_by_name() {
    let refusal = |bytes: &[u8]| {
        let mut lines = Lines::default();
        lines.push(bytes);
        lines.pop().unwrap_err()
    };
    assert_eq!(refusal(&vec![b'x'; MAX_LINE + 1]), Malformed::TooLong);
    assert_eq!(refusal(b"cmd=\xff\n"), Malformed::NotText);
    assert_eq!(refusal(b"hello\n"), Malformed::NoCommand("hello".to_owned()));
}

#[test]
fn mappings_repeat_and_are_numbered_by_lowest_rank() {
    assert_eq!(mapping::parse("(vector,(0,2,2),(2,1,1))", 7), Some(vec![0, 0, 1, 1, 2, 0, 0]));
    assert_eq!(mapping::parse("(vector,(5,1,1),(3,1,4000000000))", 3), Some(vec![0, 1, 1]));
    assert_eq!(mapping::parse("(vector,(0,0,1))", 2), None);
    assert_eq!(mapping::format(&[0, 1, 2, 0, 1, 2, 0]), "(vector,(0,3,1))");
}

#[test]
fn a_failing_code_stays_a_failure() {
    assert_eq!([0, 7, -1, 256].map(exit_status), [0, 7, 255, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn lines_do_not_depend_on_how_bytes_arrive(bytes in prop::string::bytes_regex("(?s-u)(cmd=|\n| |=|.){0,60}").unwrap(), step in 1..9usize) {
        let read = |step| {
            let (mut lines, mut all) = (Lines::default(), Vec::new());
            for chunk in bytes.chunks(step) {
                lines.push(chunk);
                all.extend(std::iter::from_fn(|| lines.pop().transpose()));
            }
            all
        };
        prop_assert_eq!(read(step), read(usize::MAX));
    }

    #[test]
    fn hex_gives_the_bytes_back(bytes: Vec<u8>, text in "[0-9a-gé+]{0,9}") {
        prop_assert_eq!(from_hex(&to_hex(&bytes)), Some(bytes));
        prop_assert!(from_hex(&text).is_none_or(|bytes| to_hex(&bytes) == text));
    }

    #[test]
    fn a_mapping_gives_the_hosts_back(hosts in prop::collection::vec(0..4u32, 1..40)) {
        let hosts = mapping::number_densely(hosts);
        prop_assert_eq!(mapping::parse(&mapping::format(&hosts), hosts.len() as u32), Some(hosts));
    }

    #[test]
    fn any_mapping_covers_all_ranks_or_is_refused(text in r"\(vector(,\([0-9]{0,10},[0-9]{0,10},[0-9]{0,10}\)){0,3}\)") {
        prop_assert!(mapping::parse(&text, 9).is_none_or(|hosts| hosts.len() == 9));
    }

    #[test]
    fn any_report_that_decodes_is_stable(text in "(0[0-2]|ff|41){0,60}") {
        prop_assert!(Report::decode(&text).is_none_or(|report| Report::decode(&report.encode()) == Some(report)));
    }
}
