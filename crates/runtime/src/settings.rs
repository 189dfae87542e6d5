//! The `WEFT_*` environment variables.

/// Every setting, with what it does.
pub const KNOWN: &[(&str, &str)] = &[
    ("WEFT_BTL", "the BTLs that may be used: shm, verbs, ofi, or a list of them"),
    ("WEFT_CC", "the C compiler behind mpicc and oshcc"),
    ("WEFT_CXX", "the C++ compiler behind mpicxx and oshc++"),
    ("WEFT_SINGLE_COPY", "0 keeps shared memory from using process_vm_readv and process_vm_writev"),
    ("WEFT_SSH", "the remote shell that starts ranks on other hosts"),
    ("WEFT_VERBOSE", "1 says which BTL was chosen for each peer, and why"),
];

/// The BTLs that may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Btls {
    /// Shared memory.
    pub shm: bool,
    /// InfiniBand and RoCE.
    pub verbs: bool,
    /// libfabric.
    pub ofi: bool,
    /// Whether the user named them, so that one that cannot start is an error.
    pub named: bool,
}

/// What a rank reads from its environment.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `WEFT_BTL`.
    pub btls: Btls,
    /// `WEFT_SINGLE_COPY`.
    pub single_copy: bool,
    /// `WEFT_VERBOSE`.
    pub verbose: bool,
}

impl Settings {
    /// Reads the settings. An error names the variable and what it takes.
    pub fn from_env() -> Result<Self, String> {
        let any = Btls { shm: true, verbs: true, ofi: true, named: false };
        Ok(Self {
            btls: read("WEFT_BTL", "shm, verbs, ofi, or a list of them with commas", btls)?.unwrap_or(any),
            single_copy: read("WEFT_SINGLE_COPY", "0 or 1", switch)?.unwrap_or(true),
            verbose: read("WEFT_VERBOSE", "0 or 1", switch)?.unwrap_or(false),
        })
    }
}

/// Parses the variable `name`, which takes `expected`. An empty one counts as unset.
pub fn read<T>(
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    debug_assert!(KNOWN.iter().any(|known| known.0 == name));
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        value => {
            parse(value).map(Some).ok_or_else(|| format!("{name}={value} is not valid; it takes {expected}"))
        }
    }
}

/// Parses a setting that is on or off.
pub fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn btls(list: &str) -> Option<Btls> {
    list.split(',').try_fold(Btls { shm: false, verbs: false, ofi: false, named: true }, |btls, name| {
        match name.trim().to_ascii_lowercase().as_str() {
            "shm" => Some(Btls { shm: true, ..btls }),
            "verbs" => Some(Btls { verbs: true, ..btls }),
            "ofi" => Some(Btls { ofi: true, ..btls }),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_btls_allows_those_alone() {
        assert_eq!(btls("SHM, ofi"), Some(Btls { shm: true, verbs: false, ofi: true, named: true }));
        assert_eq!(btls("shm,tcp"), None);
        assert_eq!(btls("shm,"), None);
    }
}
