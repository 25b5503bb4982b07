//! What a cluster image is, and where it rests.
