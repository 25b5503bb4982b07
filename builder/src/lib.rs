//! Compiles a Kubefile into a cluster image.
