//! Bounds on the two ways in which a template makes the engine's parser recurse without limit.

use sealift_image::{Error, Result};

const MAX_PARENTHESES: usize = 64;
const MAX_ELSE: usize = 1000;

/// What is malformed passes: the parser stops there, and says why.
pub(super) fn check(template: &str) -> Result<()> {
    let (mut rest, mut branches) = (template, 0);
    while let Some((_, action)) = rest.split_once("{{") {
        let start = action.trim_start_matches('-').trim_start();
        branches += usize::from(start.starts_with("else"));
        if branches > MAX_ELSE {
            return Err(Error::input(format!("it has more than {MAX_ELSE} `else` branches")));
        }
        rest = match start.strip_prefix("/*") {
            Some(comment) => comment.split_once("*/").map_or("", |(_, after)| after),
            None => after_action(action)?,
        };
    }
    Ok(())
}

fn after_action(action: &str) -> Result<&str> {
    let (mut characters, mut quote, mut depth) = (action.chars(), None, 0_usize);
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some('"' | '\''), '\\') => drop(characters.next()),
            (Some(open), _) if character == open => quote = None,
            (None, '"' | '\'' | '`') => quote = Some(character),
            (None, '(') if depth == MAX_PARENTHESES => {
                return Err(Error::input(format!("parentheses nest over {MAX_PARENTHESES} deep")));
            }
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            (None, '}') if characters.as_str().starts_with('}') => break,
            _ => {}
        }
    }
    Ok(characters.as_str())
}
