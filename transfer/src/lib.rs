//! Reaches hosts over SSH and sends them the bytes they lack.
