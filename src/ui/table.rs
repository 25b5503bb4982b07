//! Columns of text.

use console::{Alignment, Term, measure_text_width, pad_str};

/// A last column with less room than this is left for the terminal to break.
const LEAST_ROOM: usize = 24;

/// Aligns `rows` under `headings`. On a terminal, the last column wraps within itself.
pub(crate) fn render<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let screen = Term::stdout().size_checked().map(|(_, columns)| columns.into());
    render_within(screen, headings, rows)
}

fn render_within<const N: usize>(
    screen: Option<usize>,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| super::printable(&cell)));
    let rows: Vec<[String; N]> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: Vec<usize> = (0..N - 1).map(|column| width(column).unwrap_or(0) + 2).collect();
    let indent: usize = widths.iter().sum();
    let room = screen.map(|all| all.saturating_sub(indent)).filter(|&room| room >= LEAST_ROOM);
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(&widths).map(|(cell, &w)| pad_str(cell, w, Alignment::Left, None));
        let last = super::wrap(&row[N - 1], room.unwrap_or(usize::MAX), indent);
        (cells.collect::<String>() + &last).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_column_wraps_on_a_terminal_and_stays_whole_in_a_pipe() {
        let rows = || [["h1", "swap is on, and the kubelet will not start"].map(String::from)];
        let show = |screen| render_within(screen, ["HOST", "FINDING"], rows());
        assert_eq!(show(None), "HOST  FINDING\nh1    swap is on, and the kubelet will not start");
        assert_eq!(
            show(Some(33)),
            "HOST  FINDING\nh1    swap is on, and the kubelet\n      will not start"
        );
    }
}
