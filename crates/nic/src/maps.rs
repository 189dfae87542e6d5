//! What lies behind a range of this process's addresses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The whole mappings that a range touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub range: Range<usize>,
    /// Whether all are writable, private and anonymous. The pages of any other mapping can be
    /// replaced through its file, of which this process hears nothing.
    pub anonymous: bool,
}

/// The extent around `range`, unless part of it is not mapped.
pub fn extent(range: &Range<usize>) -> Option<Extent> {
    find(BufReader::new(File::open("/proc/self/maps").ok()?).lines().map_while(Result::ok), range)
}

fn find(lines: impl Iterator<Item = impl AsRef<str>>, range: &Range<usize>) -> Option<Extent> {
    let mut found: Option<Extent> = None;
    for mapping in lines.filter_map(|line| parse(line.as_ref())).skip_while(|m| m.range.end <= range.start) {
        let so_far = match found {
            None if mapping.range.start <= range.start => mapping,
            Some(before) if before.range.end == mapping.range.start => Extent {
                range: before.range.start..mapping.range.end,
                anonymous: before.anonymous && mapping.anonymous,
            },
            _ => return None,
        };
        if so_far.range.end >= range.end {
            return Some(so_far);
        }
        found = Some(so_far);
    }
    None
}

fn parse(line: &str) -> Option<Extent> {
    let mut fields = line.split_ascii_whitespace();
    let ((start, end), rights, inode) = (fields.next()?.split_once('-')?, fields.next()?, fields.nth(2)?);
    Some(Extent {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        anonymous: inode == "0" && rights.starts_with("rw") && rights.ends_with('p'),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_is_whole_mappings_with_no_gap() {
        let maps = "1000-2000 rw-p 0 08:01 77 /bin/a b\n2000-4000 rw-p 0 00:00 0\n\
                    4000-5000 rw-p 0 00:00 0 [heap]\n6000-7000 rw-s 0 00:01 9 /memfd:x";
        let around = |range| find(maps.lines(), &range).map(|found| (found.range, found.anonymous));
        assert_eq!(around(0x3000..0x4800), Some((0x2000..0x5000, true)));
        assert_eq!(around(0x1800..0x2800), Some((0x1000..0x4000, false)));
        assert_eq!(around(0x6000..0x7000), Some((0x6000..0x7000, false)));
        assert_eq!(
            [around(0x4800..0x6800), around(0x800..0x1800), around(0x6800..0x7800)],
            [None, None, None]
        );
    }
}
