//! The command line as a whole, and its first page of help.

#[cfg(test)]
mod tests;

use clap::{ColorChoice, CommandFactory, FromArgMatches};

use crate::{app, commands, installer};

/// Pack a Kubernetes cluster into one image, and install it on air-gapped hosts.
#[derive(clap::Parser)]
#[command(name = "sealift", version, max_term_width = 100)]
#[command(after_help = "Example:
  sealift init
  sealift build -t kubernetes:v1.37.3 kubernetes
  sealift build -t shop:v1 .
  sealift run shop:v1 --masters 10.0.0.11 --nodes 10.0.0.12

Run `sealift COMMAND --help` for a command's flags and examples.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: commands::Command,
    #[command(flatten)]
    pub(crate) options: app::Options,
}

/// The command's name, and all that was typed. Exits after help, or on wrong usage.
pub(crate) fn read() -> (String, Cli) {
    let (mut words, mut program) = (std::env::args_os().collect(), definition().color(colour()));
    let installer = installer::take_from(&mut words);
    if let Some(installer) = &installer {
        program = installer::as_default_image(program, installer);
    }
    let mut matches = program.get_matches_from(words);
    let name = matches.subcommand_name().unwrap_or_default().to_owned();
    let mut cli = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    cli.options.installer = installer;
    (name, cli)
}

/// Help and usage errors are printed before any flag is handed over, so `--color` is sought here.
fn colour() -> ColorChoice {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let words = words.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '='));
    let choice = words.skip_while(|word| *word != "--color").nth(1);
    choice.and_then(|word| word.parse().ok()).unwrap_or_default()
}

/// clap lists commands under one heading, so the list is written here.
pub(crate) fn definition() -> clap::Command {
    let program = Cli::command();
    let (heading, name) = (program.get_styles().get_header(), program.get_styles().get_literal());
    let mut list = String::new();
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (word, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        if let Some((_, title)) = commands::GROUPS.iter().find(|(first, _)| *first == word) {
            list += &format!("\n{heading}{title}:{heading:#}\n");
        }
        list += &format!("  {name}{word:<14}{name:#}  {about}\n");
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    let template =
        format!("{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{options}{{after-help}}");
    program.help_template(template)
}
