//! Datatypes, as their users see them.

mod limits;
mod model;
mod random;
mod values;
