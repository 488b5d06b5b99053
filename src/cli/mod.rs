#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command) -> std::process::ExitCode {
    match command {}
}
