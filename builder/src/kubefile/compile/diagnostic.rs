//! PREFLIGHT and COLLECT: commands that look at a site's hosts.

use sealift_image::Result;
use sealift_image::description::Diagnostic;

use super::Scope;
use super::arguments::{is_on, roles, usage};
use crate::kubefile::lines::Instruction;
use crate::kubefile::words::Cursor;

const FORM: &str = "[FLAG...] NAME COMMAND";

impl Scope<'_> {
    /// The command is kept as it is written, for the host's shell to expand.
    pub(super) fn diagnostic(
        &mut self,
        line: &Instruction,
        known: &[&'static str],
    ) -> Result<Diagnostic> {
        let mut cursor = Cursor::new(line);
        let flags = self.flags(line, &mut cursor, known)?;
        let (name, command) = (self.label(line, &mut cursor, FORM)?.text, cursor.rest());
        // Each of these would pass as a check that tests nothing, or fail on every host.
        if command.text.is_empty() || command.text.starts_with(['#', '-']) {
            return Err(usage(line, FORM));
        } else if command.text.starts_with("<<") || cursor.json()?.is_some() {
            return Err(command
                .place
                .error("the command is one line of shell text")
                .with_help("to go on in the next line, end this one with \\"));
        }
        Ok(Diagnostic {
            name,
            command: command.text,
            roles: roles(&flags),
            warn: is_on(&flags, "warn"),
        })
    }
}
