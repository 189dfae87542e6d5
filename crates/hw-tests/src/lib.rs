//! Tests that need a fabric or an outside program. Internal to Weft.
