fn main() -> std::process::ExitCode {
    convfuzz::command_line_main()
}
