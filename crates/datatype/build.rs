//! Compiles the arithmetic on floating-point formats that stable Rust lacks.

fn main() {
    println!("cargo::rerun-if-changed=src/reduce/floats.c");
    cc::Build::new().file("src/reduce/floats.c").std("c11").opt_level(2).compile("weft_floats");
}
