//! What `exec` passes on.

use std::fs::File;

use super::{Cases, Fleet};
use crate::support::{Lab, Ran, noise};

impl Fleet {
    /// Runs shell text on the hosts that `flags` pick, with standard output to the file `out`.
    #[track_caller]
    fn exec(&self, flags: &str, script: &str) -> Ran {
        let out = File::create(self.user.path("out")).unwrap();
        Ran::of(self.command(&format!("exec {flags}")).arg(script).stdout(out))
    }

    fn output(&self) -> Vec<u8> {
        std::fs::read(self.user.path("out")).unwrap()
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn exec_passes_on_exact_bytes_of_any_size() {
    let fleet = Fleet::up(2);
    fleet.build(1, "");
    fleet.install(&[1], &[2], "");
    let bytes = [(0..=255).collect(), noise("exec", 300_000), b"\r\nno line end".to_vec()].concat();
    fleet.user.write("in", &bytes);

    let mut cases = Cases::default();
    cases.check("binary output", || {
        fleet.exec("--hosts 10.77.0.11 --stdin in", "cat").succeeds();
        assert!(fleet.output() == bytes, "the output is not the input");
    });
    cases.check("binary output of a command that fails", || {
        fleet
            .exec("--hosts 10.77.0.12 --stdin in", "cat; echo sorry >&2; exit 3")
            .fails(1, &["10.77.0.12", "sorry"]);
        assert!(fleet.output() == bytes, "the output is not the input");
    });
    cases.check("more than 128 MiB", || {
        fleet.exec("--hosts 10.77.0.11", "seq 17000000").succeeds();
        fleet.user.shell("seq 17000000 | cmp - out").succeeds();
    });
    cases.check("whole lines of several hosts", || {
        let script = r"seq 50000; printf '\377\376 %s\nno line end' $(hostname)";
        fleet.exec("--roles master,node", script).succeeds();
        let output = fleet.output();
        let lines = || output.split_inclusive(|byte| *byte == b'\n');
        let numbers: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
        for host in [1, 2] {
            let (label, end) = (Lab::address(host) + ": ", format!(" host{host}\nno line end\n"));
            let own: Vec<_> = lines().filter_map(|it| it.strip_prefix(label.as_bytes())).collect();
            let wanted = [numbers.as_bytes(), b"\xff\xfe", end.as_bytes()].concat();
            assert!(own.concat() == wanted, "host {host} ends in {:?}", own.rchunks(2).next());
        }
        assert_eq!(lines().count(), 2 * 50_002);
    });
    cases.assert_all_passed();
}
