//! The `caisson` command.

fn main() -> std::process::ExitCode {
    caisson::cli::main()
}
