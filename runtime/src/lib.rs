//! Installs and changes clusters: observe, plan, apply.
