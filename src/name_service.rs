//! Name lookup in the static program.

use std::ffi::{c_char, c_int};

/// Has glibc look in `/etc` and ask DNS, and nothing else. It would otherwise load the modules
/// that the host's nsswitch.conf names, and those of another version of glibc crash it.
#[allow(unsafe_code, reason = "no crate wraps this function of nss.h")]
pub(crate) fn use_built_in() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in
        [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")]
    {
        // SAFETY: both strings end in NUL and live for ever, and no other thread runs yet.
        let status = unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        assert_eq!(status, 0, "glibc knows these databases and services");
    }
}
