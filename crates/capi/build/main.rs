//! Makes all that C needs from the one signature of each MPI call.
//!
//! A call is a function `MPI_Xxx` in `src/mpi/calls`. From it come its prototype in `mpi.h`, the
//! exported `PMPI_Xxx` that checks and converts the arguments, the weak `MPI_Xxx`, and the same three
//! for `MPI_Xxx_c` if it takes a count. `signature.rs` has the types that a call may use.

mod emit;
mod signature;

use std::path::{Path, PathBuf};
use std::{env, fs};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|why| panic!("{}: {why}", path.as_ref().display()))
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(folder).expect(folder).map(|file| file.expect(folder).path()).collect();
    files.sort();
    files
}

/// OpenSHMEM has some two thousand functions, so they are compiled again only when a source has changed.
fn shmem_objects(out: &Path) -> Vec<PathBuf> {
    let mut build = cc::Build::new();
    build
        .include("include")
        .include(out.join("include"))
        .opt_level(2)
        .debug(false)
        .warnings_into_errors(true);
    let inputs = [files_in("shmem"), files_in("include")].concat();
    let sources: String = inputs.iter().filter(|file| file.is_file()).map(read).collect();
    let (stamp, list) = (out.join("shmem.sources"), out.join("shmem.objects"));
    let sources = format!("{:?}\n{sources}", build.get_compiler().to_command());
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&sources) {
        build.files(inputs.iter().filter(|file| file.extension().is_some_and(|it| it == "c")));
        let objects: Vec<_> =
            build.compile_intermediates().iter().map(|it| it.display().to_string()).collect();
        fs::write(&list, objects.join("\n"))
            .and_then(|()| fs::write(stamp, sources))
            .expect("OUT_DIR is writable");
    }
    read(list).lines().map(PathBuf::from).collect()
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let write = |name: &str, text: String| {
        // An unchanged file keeps its time, so that nothing is compiled again for it.
        if fs::read_to_string(out.join(name)).ok().as_ref() != Some(&text) {
            fs::write(out.join(name), text).expect(name);
        }
    };
    let calls: Vec<_> = files_in("src/mpi/calls").iter().flat_map(|file| signature::calls_in(file)).collect();
    let (missing, template) = (signature::missing(&read("src/mpi/missing.txt")), read("include/mpi.h.in"));
    let prototypes = calls.iter().map(|call| &call.prototype).chain(missing.iter().map(|call| &call.1));
    let prototypes: Vec<_> = prototypes.collect();

    fs::create_dir_all(out.join("include")).expect("a folder for headers");
    write("include/mpi.h", emit::header(&template, &prototypes));
    write("constants.rs", emit::constants(&template));
    write("entries.rs", emit::entries(&calls, &missing));
    write("weak.c", emit::weak_symbols(&prototypes));

    cc::Build::new()
        .include(out.join("include"))
        .file(out.join("weak.c"))
        .files(files_in("c"))
        .objects(shmem_objects(&out))
        .opt_level(2)
        .debug(false)
        .warnings_into_errors(true)
        .link_lib_modifier("+whole-archive")
        .link_lib_modifier("+export-symbols")
        .compile("weft_c");
    // The library calls its own PMPI_ functions directly, and stays loaded for its exit handler.
    for flag in ["-soname,libmpi_abi.so.1", "-Bsymbolic-functions", "-z,nodelete"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
    for input in ["build", "c", "shmem", "include", "src/mpi/calls", "src/mpi/missing.txt"] {
        println!("cargo::rerun-if-changed={input}");
    }
}
